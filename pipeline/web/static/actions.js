// What the buttons do: ask, decide, and show what comes next.

import { get, post, queue } from "./api.js";
import { classLink, holdings } from "./cards.js";
import { attempt, decide } from "./deciding.js";
import { ask, form, pickClass, textField } from "./dialogs.js";
import { h, plural } from "./dom.js";
import { picture } from "./pictures.js";
import { working } from "./router.js";
import { selectNone } from "./selection.js";
import { complain, say } from "./toast.js";

const toItsClass = ({ class_id }) => (class_id === null ? undefined : classLink(class_id));

/** What the page shows of these classes and images. The stream refuses if it no longer holds. */
const believed = (classes, images = []) => ({
  expect: {
    classes: classes.map(({ id, name, last_decision }) => ({ id, name, last_decision })),
    images: images.map(({ key, class_id, by_person }) => ({ key, class_id, by_person })),
  },
});

const onClass = (info, verb, body, next) =>
  decide(`/classes/${info.id}/${verb}`, { ...body, ...believed([info]) }, next);

/** A class from the queue is followed by the next one there. */
function onwards(info, otherwise) {
  if (!info.awaiting) return otherwise;
  const next = queue()[(queue().indexOf(info.id) + 1) % queue().length];
  return () => (next === undefined || next === info.id ? "#/" : classLink(next));
}

const refusedNames = new Map();

/**
 * `question({ typed, problem })` gives an answer, and `send(answer)` a refusal, if any.
 * A refused name is there again when the same is next asked, at once if it was at fault itself.
 */
async function naming(subject, question, send) {
  let problem;
  do {
    const answer = await question({ typed: refusedNames.get(subject), problem });
    refusedNames.delete(subject);
    const refusal = answer && (await send(answer));
    if (refusal && answer.name) refusedNames.set(subject, answer.name);
    problem = refusal?.status === 422 && refusal.message;
  } while (problem);
}

const proposal = (path, query) => working(() => get(path, query)).catch(complain);

const sheet = (images) =>
  h(
    "div.sheet",
    images.map(({ key }) => picture(key)),
  );

export function rename(info) {
  const options = { except: info.id, offer: "Use this name", verb: "Merge into it" };
  const current = info.awaiting && !info.unlike ? "" : info.name;
  return naming(
    `rename ${info.id}`,
    ({ typed = current, problem }) =>
      pickClass(`Name “${info.name}”`, { ...options, typed, problem }),
    (picked) =>
      picked.info ? mergeInto(info, picked.info) : onClass(info, "rename", picked, onwards(info)),
  );
}

export async function merge(info) {
  const options = { first: info.nearest, except: info.id };
  const picked = await pickClass(`Merge “${info.name}” into`, options);
  if (picked) await mergeInto(info, picked.info);
}

/** Typical images hide a polluted class, so the worst of both sides are shown too. */
export async function mergeInto(info, other, next = onwards(info, toItsClass)) {
  const sides = await proposal(`/classes/${info.id}/merge`, { into: other.id });
  if (!sides) return null;
  const { source, into } = sides;
  const half = (side, worstTitle) =>
    h(
      "div",
      h("h3", h("bdi.name", side.info.name), h("small", holdings(side.info))),
      side.typical.length > 0 && [h("h4", "Typical"), sheet(side.typical.slice(0, 4))],
      side.worst.length > 0 && [h("h4", worstTitle), sheet(side.worst)],
    );
  const halves = h(
    "div.halves",
    half(source, `Least like “${into.info.name}”`),
    half(into, "Least typical"),
  );
  const title = `Merge “${source.info.name}” into “${into.info.name}”?`;
  const build = (answer) => form(answer, "Merge", () => true, halves);
  if (!(await ask(title, build, { style: "wide", accepting: true }))) return null;
  // The dialog is fresh, but the wish to merge came from what the page showed before it.
  const body = { into: other.id, ...believed([info, other, into.info]) };
  return decide(`/classes/${info.id}/merge`, body, next);
}

export async function split(info) {
  const sides = await proposal(`/classes/${info.id}/split`, { limit: 12 });
  if (!sides) return;
  if (!sides.leaving.total) return say("These images do not fall into two groups.", "error");
  const half = (title, side) =>
    h("div", h("h3", title, h("small", amount(side))), sheet(side.images));
  const question = ({ typed, problem }) => {
    const input = textField("Name of the new class, if you know it", typed);
    const halves = h("div.halves", half("Stay", sides.staying), half("Leave", sides.leaving));
    const read = () => ({ name: input.value.trim() || null });
    const build = (answer) => form(answer, "Split", read, halves, input);
    return ask(`Split “${info.name}”`, build, { style: "wide", problem });
  };
  await naming(`split ${info.id}`, question, (body) => onClass(info, "split", body, toItsClass));
}

/** Count a list of images, with those from training apart. */
export const amount = ({ total, training }) => holdings({ size: total - training, training });

export const dismiss = (info) =>
  onClass(info, info.dismissed ? "reinstate" : "dismiss", {}, onwards(info));

export const keep = (info) => onClass(info, "keep", {}, onwards(info));

const confirmed = (title, verb, warning) =>
  ask(title, (answer) => form(answer, verb, () => true, h("p", warning)));

export async function retire(info) {
  const warning = `It will no longer be answered, and what it holds (${holdings(info)}) is set aside.`;
  if (!(await confirmed(`Retire “${info.name}”?`, "Retire", warning))) return;
  await onClass(
    info,
    "retire",
    {},
    onwards(info, () => "#/classes"),
  );
}

const keysOf = (images) => images.map(({ key }) => key);

/** With no class, the images are set aside. */
export function give(images, info) {
  const classes = info ? [{ id: info.id, name: info.name }] : [];
  const body = { keys: keysOf(images), class_id: info?.id ?? null, ...believed(classes, images) };
  return decide("/images/move", body, selectNone);
}

export async function move(images, first) {
  const picked = await pickClass(`Move ${plural(images.length, "image")} to`, { first });
  if (picked) await give(images, picked.info);
}

export function create(images) {
  const title = `A new class from ${plural(images.length, "image")}`;
  const body = { keys: keysOf(images), ...believed([], images) };
  return naming(
    "create",
    (draft) => pickClass(title, { offer: "Make this class", verb: "Move them there", ...draft }),
    ({ info, name }) =>
      info ? give(images, info) : decide("/classes", { ...body, name }, selectNone),
  );
}

export async function deleteCopies(images) {
  // The frames that are stored with an image's other boxes show this one too.
  const ids = [...new Set(images.filter(({ box, id }) => box && id).map(({ id }) => id))];
  const frames = ids.length ? " Their frames go too, with every other box in them." : "";
  const title = `Delete the stored ${images.length > 1 ? "copies" : "copy"} of ${plural(images.length, "image")}?`;
  const warning = `This cannot be undone. Their labels and vectors stay.${frames}`;
  if (!(await confirmed(title, "Delete", warning))) return;
  await attempt(async () => {
    const { deleted } = await post("/images/delete", { keys: keysOf(images), ids });
    say(`Deleted ${plural(deleted, "stored copy", "stored copies")}`, "done");
    selectNone();
  });
}

/** `uploads` are the tickets of the images on show. */
export function teach(uploads) {
  const title = `Teach a class with ${plural(uploads.length, "image")}`;
  return naming(
    "teach",
    (draft) => pickClass(title, { offer: "Make this class", verb: "Add to it", ...draft }),
    ({ info, name }) =>
      decide("/examples", { name: name ?? info.name, uploads, ...believed(info ? [info] : []) }),
  );
}
