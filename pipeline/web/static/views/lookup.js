import { teach } from "../actions.js";
import { classesById, get, upload, withQuery } from "../api.js";
import { classLink, kindOf, name, thumbnail } from "../cards.js";
import { meter } from "../charts.js";
import { button, count, empty, figure, h, percent, plural, section } from "../dom.js";
import { MOST_FILES, named } from "../files.js";
import { picture, pictureAt } from "../pictures.js";
import { go, working } from "../router.js";
import { grid } from "../selection.js";
import { say } from "../toast.js";

const LIMIT = 28;
const AT_ONCE = 3;
// The stream holds each of these under its ticket, so what is shown is what is taught.
let lesson = { images: [], refused: [], current: null };
let latest = 0;

/** Answer each of these { name, file }. Together they can teach a class. */
export function lookUp(files) {
  if (!files.length) return say("That folder holds no files.", "error");
  if (files.length > MOST_FILES) return say(`Give at most ${count(MOST_FILES)} files.`, "error");
  const turn = ++latest;
  return working(async () => {
    const [sent, waiting] = [[], files.entries()];
    async function work() {
      for (const [index, each] of waiting) if (turn === latest) sent[index] = await send(each);
    }
    await Promise.all(Array.from({ length: AT_ONCE }, work));
    if (turn !== latest) return;
    const images = sent.filter(({ ticket }) => ticket);
    lesson = { images, refused: sent.filter(({ ticket }) => !ticket), current: images[0] };
    await go("#/lookup");
  });
}

async function send({ name, file }) {
  // Read first: to fetch, a file that cannot be read looks like a stream that does not answer.
  const bytes = await file?.arrayBuffer().catch(() => null);
  if (!bytes) return { reason: `${name}: cannot be read.` };
  try {
    const held = await upload(withQuery("/uploads", { id: name }), bytes);
    return { name, ...held, copy: held.has_thumbnail ? null : new Blob([bytes]) };
  } catch ({ status, message }) {
    return { reason: status === 422 ? message : `${name}: ${message}` };
  }
}

export async function lookupView(key) {
  const input = h("input", {
    type: "file",
    multiple: true,
    hidden: true,
    onchange: () => input.files.length && lookUp(named(input.files)),
  });
  const choose = button("Choose images", "o", () => input.click());
  const title = (note, ...buttons) =>
    h("header.title", h("div", h("h1", "Look up"), h("p", note)), h("div.buttons", buttons, input));
  const invitation = (heading, note) => h("div.dropzone", empty(heading, note), choose);

  if (key) {
    const found = await get(`/images/${key}/similar`, { limit: LIMIT });
    const back = button("Back", "Escape", () => history.back());
    return [
      title("How the stream would answer this image now", back, choose),
      await result(held(found), found),
    ];
  }
  const { images, refused, current } = lesson;
  const reasons = refused.slice(0, 5).map(({ reason }) => h("bdi.reason", reason));
  const found =
    current &&
    (await get(`/uploads/${current.ticket}/similar`, { limit: LIMIT }).catch(() => null));
  if (!found) {
    const note = "Or a folder of them, or paste one, on any view. It is answered, and not stored.";
    return [
      title("An image's answer, and its nearest stored images"),
      refused.length ? invitation("No answer", reasons) : invitation("Drop an image here", note),
    ];
  }
  const tickets = images.map(({ ticket }) => ticket);
  const lessonButton = button(`Teach a class with ${plural(images.length, "image")}`, "t", () =>
    teach(tickets),
  );
  return [
    title(h("bdi", current.name), choose, lessonButton),
    refused.length > 0 &&
      section(`Left out: ${plural(refused.length, "file")}`, null, h("p", reasons)),
    images.length > 1 &&
      section(
        "Your images",
        "Click one for its answer",
        h("div.grid.lesson", images.map(lessonTile)),
      ),
    await result(preview(current), found),
  ];
}

function lessonTile(image) {
  const change = (images, current) => {
    lesson = { ...lesson, images, current };
    go();
  };
  const others = () => lesson.images.filter((other) => other !== image);
  const remove = () => change(others(), lesson.current === image ? others()[0] : lesson.current);
  const attributes = { title: image.name, "aria-pressed": String(image === lesson.current) };
  return h(
    "div.upload",
    h(
      "button.choose",
      { ...attributes, "aria-label": image.name, onclick: () => change(lesson.images, image) },
      preview(image),
    ),
    h("button.mark", { "aria-label": `Leave out ${image.name}`, onclick: remove }, "✕"),
    h("small.name", h("bdi", image.answer.label ?? "novel")),
  );
}

function preview({ ticket, copy }) {
  if (!copy) return pictureAt(`/uploads/${ticket}`);
  const src = URL.createObjectURL(copy);
  const onload = () => URL.revokeObjectURL(src);
  // The stream reads more formats than a browser does.
  const onerror = () => frame.replaceChildren("This browser cannot show it");
  const frame = h("span.picture", h("img", { src, alt: "", onload, onerror }));
  return frame;
}

/** A picture with a box on it, which is given in shares of its sides. */
function outlined(shown, shares) {
  const [left, top, right, bottom] = shares.map((share) => 100 * share);
  const style = { inset: `${top}% ${100 - right}% ${100 - bottom}% ${left}%` };
  return h("div.whole", shown, h("span.outline", { style }));
}

/** A held image: its crop and subject, the crop's place in its frame, and what is known of it. */
function held({ image, outline, subject }) {
  const copy = image.stored
    ? picture(image.key)
    : h("span.picture.missing", h("bdi", "No copy is stored"));
  const who = image.starting ? "Training" : image.by_person ? "A person" : "The model";
  const facts = {
    Image: image.id,
    Class: image.label ?? "None",
    "Given by": who,
    Camera: image.camera,
    Scene: image.scene,
    Time: image.time,
    Box: image.box?.join(", "),
    Anomaly: image.anomaly?.toFixed(2),
  };
  const row = ([term, value]) => (value ? [h("dt", term), h("dd", h("bdi", value))] : null);
  return [
    subject ? outlined(copy, subject) : copy,
    outline && outlined(pictureAt(`/images/${image.key}/frame`), outline),
    h("dl.facts", Object.entries(facts).map(row)),
  ];
}

async function result(shown, { answer, similar }) {
  const classes = await classesById(answer.candidates.map(({ class_id }) => class_id));
  const candidate = ({ class_id, score }) => {
    const info = classes.get(class_id);
    const parts = info && [
      thumbnail(info),
      name(info),
      meter(score, kindOf(info)),
      h("small", percent(score)),
    ];
    return info && h("a.rank", { href: classLink(class_id) }, parts);
  };
  const verdict = h(
    "aside.panel.answer",
    shown,
    h(
      "div.line",
      h("h2", name({ name: answer.label ?? "No class fits" })),
      h(`span.badge.${answer.status}`, answer.status),
    ),
    h(
      "div.figures",
      answer.label !== null && figure("Confidence", percent(answer.confidence)),
      figure("Novelty", percent(answer.novelty)),
    ),
    h("div", answer.candidates.map(candidate)),
  );
  const nearest = similar.length
    ? grid(similar, { captions: true })
    : empty("None yet", "The stream holds no images.");
  return h(
    "div.columns.reversed",
    verdict,
    section("Nearest stored images", "Closest first", nearest),
  );
}
