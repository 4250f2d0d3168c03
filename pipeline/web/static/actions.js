// What the buttons do: ask, decide, say so, and show what comes next.

import { get, post, queue } from "./api.js";
import { classLink } from "./cards.js";
import { ask, form, pickClass, textField } from "./dialogs.js";
import { button, byId, fill, h, plural } from "./dom.js";
import { forgetPicture, picture } from "./pictures.js";
import { go, working } from "./router.js";

let fading;

export function say(text, style, ...more) {
  fill(byId("toast"), h(`div.toast.${style}`, h("bdi", text), more));
  clearTimeout(fading);
  fading = setTimeout(() => fill(byId("toast")), 8000);
}

/** Run something that the stream may refuse. It gives the view to show next, if another. */
export function attempt(work) {
  return working(async () => {
    try {
      await go(await work());
    } catch (error) {
      say(error.message, "error");
    }
  });
}

function decide(path, body, next = () => undefined) {
  return attempt(async () => {
    const decision = await post(path, body);
    const canUndo = decision.action !== "undo";
    say(decision.summary, "done", canUndo && button("Undo", null, () => undo(decision.number)));
    return next(decision);
  });
}

const toItsClass = ({ class_id }) => (class_id === null ? undefined : classLink(class_id));

/** A class from the queue is followed by the next one there. */
function onwards(info, otherwise) {
  if (!info.awaiting) return otherwise;
  const waiting = queue();
  const next = waiting[(waiting.findIndex(({ id }) => id === info.id) + 1) % waiting.length];
  return () => (next && next.id !== info.id ? classLink(next.id) : "#/");
}

export function undo(number = null) {
  return decide("/undo", { number }, (decision) => {
    if (!location.hash.startsWith("#/classes/")) return undefined;
    return toItsClass(decision) ?? "#/classes";
  });
}

export async function rename(info) {
  const typed = info.awaiting ? "" : info.name;
  const options = { except: info.id, offer: "Use this name", verb: "Merge into it", typed };
  const picked = await pickClass(`Name “${info.name}”`, options);
  if (picked?.info) await mergeInto(info, picked.info);
  else if (picked) await decide(`/classes/${info.id}/rename`, picked, onwards(info));
}

export async function merge(info) {
  const options = { first: info.nearest, except: info.id };
  const picked = await pickClass(`Merge “${info.name}” into`, options);
  if (picked) await mergeInto(info, picked.info);
}

export const mergeInto = (info, other) =>
  decide(`/classes/${info.id}/merge`, { into: other.id }, onwards(info, toItsClass));

export async function split(info) {
  const path = `/classes/${info.id}/split`;
  const proposal = await working(() => get(path, { limit: 12 })).catch((error) => {
    say(error.message, "error");
  });
  if (!proposal) return;
  if (!proposal.leaving.total) return say("These images do not fall into two groups.", "error");
  const half = (title, { total, images }) =>
    h(
      "div",
      h("h3", title, h("small", plural(total, "image"))),
      h(
        "div.sheet",
        images.map(({ key }) => picture(key)),
      ),
    );
  const input = textField("Name of the new class, if you know it");
  const halves = h("div.halves", half("Stay", proposal.staying), half("Leave", proposal.leaving));
  const read = () => ({ name: input.value.trim() || null });
  const build = (answer) => form(answer, "Split", read, halves, input);
  const body = await ask(`Split “${info.name}”`, build, "wide");
  if (body) await decide(path, body, toItsClass);
}

export const dismiss = (info) =>
  decide(`/classes/${info.id}/${info.dismissed ? "reinstate" : "dismiss"}`, {}, onwards(info));

export const retire = (info) =>
  decide(
    `/classes/${info.id}/retire`,
    {},
    onwards(info, () => "#/classes"),
  );

const keysOf = (images) => images.map(({ key }) => key);

export const give = (images, classId) =>
  decide("/images/move", { keys: keysOf(images), class_id: classId });

export async function move(images, first) {
  const picked = await pickClass(`Move ${plural(images.length, "image")} to`, { first });
  if (picked) await give(images, picked.info.id);
}

export async function create(images) {
  const options = { offer: "Make this class", verb: "Move them there" };
  const picked = await pickClass(`A new class from ${plural(images.length, "image")}`, options);
  if (picked?.info) await give(images, picked.info.id);
  else if (picked) await decide("/classes", { keys: keysOf(images), name: picked.name });
}

export async function deleteCopies(images) {
  const warning = h("p", "This cannot be undone. Their labels and vectors stay.");
  const title = `Delete the stored ${images.length > 1 ? "copies" : "copy"} of ${plural(images.length, "image")}?`;
  if (!(await ask(title, (answer) => form(answer, "Delete", () => true, warning)))) return;
  await attempt(async () => {
    await post("/images/delete", { keys: keysOf(images) });
    keysOf(images).forEach(forgetPicture);
    say(`Deleted what was stored of ${plural(images.length, "image")}`, "done");
  });
}

export async function teach(files) {
  const options = { offer: "Make this class", verb: "Add to it" };
  const picked = await pickClass(`Teach a class with ${plural(files.length, "image")}`, options);
  if (!picked) return;
  const images = await Promise.all(files.map(async (f) => ({ id: f.name, data: await base64(f) })));
  await decide("/examples", { name: picked.name ?? picked.info.name, images });
}

function base64(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(",")[1] ?? "");
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}
