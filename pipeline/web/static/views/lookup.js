import { teach } from "../actions.js";
import { get, stream, upload } from "../api.js";
import { classLink, kindOf, name, thumbnail } from "../cards.js";
import { meter } from "../charts.js";
import { button, empty, figure, h, percent, plural, section } from "../dom.js";
import { picture } from "../pictures.js";
import { go } from "../router.js";
import { grid } from "../selection.js";

const LIMIT = 28;
let dropped = [];

/** Answer the first of these files. Together they can teach a class. */
export function lookUp(files) {
  dropped = files;
  go("#/lookup");
}

export async function lookupView(key) {
  const input = h("input", {
    type: "file",
    multiple: true,
    hidden: true,
    onchange: () => lookUp([...input.files]),
  });
  const choose = button("Choose images", "o", () => input.click());
  const title = (note, ...buttons) =>
    h("header.title", h("div", h("h1", "Look up"), h("p", note)), h("div.buttons", buttons, input));
  const invitation = (heading, note) => h("div.dropzone", empty(heading, note), choose);

  if (key) {
    const found = await get(`/images/${key}/similar`, { limit: LIMIT });
    return [
      title("How the stream would answer this image now", choose),
      result(picture(Number(key)), found),
    ];
  }
  if (!dropped.length) {
    const note = "Or paste one, on any view. It is answered, and not stored.";
    return [
      title("An image's answer, and its nearest stored images"),
      invitation("Drop an image here", note),
    ];
  }
  const [file] = dropped;
  const heading = h("bdi", file.name, dropped.length > 1 && `, the first of ${dropped.length}`);
  try {
    const found = await upload(`/similar?limit=${LIMIT}`, file);
    const label = `Teach a class with ${plural(dropped.length, "image")}`;
    return [
      title(
        heading,
        choose,
        button(label, "t", () => teach(dropped)),
      ),
      result(preview(file), found),
    ];
  } catch (error) {
    return [title(heading), invitation("No answer for this file", error.message)];
  }
}

function preview(file) {
  const src = URL.createObjectURL(file);
  const onload = () => URL.revokeObjectURL(src);
  // The stream reads more formats than a browser does.
  const onerror = () => frame.replaceChildren("This browser cannot show it");
  const frame = h("span.picture", h("img", { src, alt: "", onload, onerror }));
  return frame;
}

function result(shown, { answer, similar }) {
  const candidate = ({ class_id, score }) => {
    const info = stream.classes.find(({ id }) => id === class_id);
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
