// Sending decisions, and this tab's own stacks of what to undo and redo.

import { get, post, stream } from "./api.js";
import { button, byId } from "./dom.js";
import { go, working } from "./router.js";
import { complain, say } from "./toast.js";

const KEPT = 100;

// Numbers mean nothing to another state that is later served at the same address.
const slot = (name) => `${name} ${stream.overview?.state}`;
const stack = (name) => JSON.parse(sessionStorage.getItem(slot(name))) ?? [];
const keep = (name, steps) =>
  sessionStorage.setItem(slot(name), JSON.stringify(steps.slice(-KEPT)));
const push = (name, step) => keep(name, [...stack(name), step]);
const drop = (name, number) =>
  keep(
    name,
    stack(name).filter((step) => step.number !== number),
  );

export const hasImages = ({ action }) => ["move", "create", "teach"].includes(action);

/** Run something that the stream may refuse, and return the refusal. It gives the next view. */
export function attempt(work, options) {
  return working(async () => {
    try {
      await go(await work(), options);
      return null;
    } catch (error) {
      complain(error);
      if ([404, 409].includes(error.status)) await go();
      return error;
    }
  });
}

/** `next(decision)` gives the view to show afterwards, if another. */
export function decide(path, body, next = () => undefined) {
  return attempt(async () => {
    const decision = await post(path, body);
    const [from, to] = [location.hash, next(decision)];
    // An undo deletes a lesson's examples, so the page redoes one by sending it again.
    const lesson = decision.action === "teach" ? { ...body, expect: undefined } : undefined;
    keep("redo", []);
    done(decision, { from, to, lesson });
    return to;
  });
}

function done(decision, step) {
  const { number, summary } = decision;
  push("undo", { ...step, number, summary: summary.replace(/^Redid: /, "") });
  const show = hasImages(decision) && button("Show", null, () => go(`#/history/${number}`));
  say(
    summary,
    "done",
    show,
    button("Undo", null, () => undo(number)),
  );
}

/** Undo a decision, by default the latest that this tab made. */
export const undo = (number) =>
  reverse("undo", number, async (step) => {
    const decision = await post("/undo", { number: step.number });
    push("redo", { ...step, number: decision.number });
    say(
      decision.summary,
      "done",
      button("Redo", null, () => redo(decision.number)),
    );
    return step.to && step.from;
  });

export const redo = (number) =>
  reverse("redo", number, async (step) => {
    const request = step.lesson ? ["/examples", step.lesson] : ["/redo", { number: step.number }];
    done(await post(...request), step);
    return step.to;
  });

function reverse(name, number, send) {
  const steps = stack(name);
  const step = number ? (steps.find((each) => each.number === number) ?? { number }) : steps.at(-1);
  if (!step) return say(`This tab has nothing to ${name}. History has every decision.`, "error");
  const work = async () => {
    const address = await send(step).catch(async (error) => {
      if ((await get(`/decisions/${step.number}`)).undone_by) drop(name, step.number);
      throw error;
    });
    drop(name, step.number);
    const shown = location.hash.match(/^#(\/classes\/\d+)$/)?.[1];
    if (location.hash.startsWith("#/history/")) return "#/history";
    if (address && (shown || [step.from, step.to].includes(location.hash))) return address;
    return (
      shown &&
      get(shown).then(
        () => undefined,
        () => "#/classes",
      )
    );
  };
  return attempt(work, { resume: true });
}

/** Let the bar's buttons say which decision they are about. */
export function showStacks() {
  for (const [name, verb] of Object.entries({ undo: "Undo", redo: "Redo" })) {
    const step = stack(name).at(-1);
    byId(name).title = step?.summary ? `${verb}: ${step.summary}` : "";
    byId(name).ariaDisabled = !step;
  }
}
