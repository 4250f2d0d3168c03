// A key presses the control that carries it in data-key. Arrows walk among data-walk elements.

import { queue } from "./api.js";
import { classLink } from "./cards.js";
import { go, isBusy } from "./router.js";
import { select, selectAll } from "./selection.js";
import { say } from "./toast.js";

const OWN_KEYS = { a: selectAll, j: () => stepQueue(1), k: () => stepQueue(-1) };

// Longer than the gap between two keys of a word.
const PAUSE_MILLISECONDS = 1000;
let deafUntil = 0;

/**
 * A letter that comes while the page is busy may have been meant to open a dialog. Then the name
 * that follows would act as shortcuts, so all keys are dropped until the typing pauses.
 */
function isTypedAhead(event) {
  const isLetter = /^\p{L}$/u.test(event.key) && !/[jku]/i.test(event.key);
  if (event.timeStamp >= deafUntil && !(isBusy() && isLetter)) return false;
  deafUntil = event.timeStamp + PAUSE_MILLISECONDS;
  if (!isBusy()) say("The page was busy when you began to type. Pause, and start again.", "error");
  return true;
}

export function onKey(event) {
  const typing = event.target.matches("input:not([type=file]), select");
  if (typing && event.key === "Escape") event.target.blur();
  if (typing || event.ctrlKey || event.metaKey || event.altKey) return;
  if (document.querySelector("dialog[open]") || event.key === "Tab" || /^F\d/.test(event.key))
    return;
  if (isTypedAhead(event) || isBusy()) {
    event.preventDefault();
    event.stopPropagation();
    return;
  }
  const plain = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  const key = plain === "u" && event.shiftKey ? "U" : plain;
  const control = [...document.querySelectorAll("[data-key]")].findLast(
    (c) => c.dataset.key === key,
  );
  if (key.startsWith("Arrow")) {
    if (walk(key, event.shiftKey)) event.preventDefault();
  } else if ((control || OWN_KEYS[key]) && !event.repeat) {
    event.preventDefault();
    if (control?.matches("input")) control.focus();
    else if (control?.matches("a"))
      go(control.hash); // A click would leave a gap for keys.
    else if (control) control.click();
    else OWN_KEYS[key]();
  }
}

export function stepQueue(step) {
  const links = queue().map(classLink);
  const here = links.indexOf(location.hash);
  if (links.length) go(links.at(here < 0 ? Math.min(step, 0) : (here + step) % links.length));
}

function walk(key, selecting) {
  const stops = [...document.querySelectorAll("[data-walk]")];
  const from = document.activeElement;
  const here = stops.indexOf(from);
  const forwards = key === "ArrowRight" || key === "ArrowDown";
  let to = stops[here + (forwards ? 1 : -1)];
  if (here < 0) to = stops.find((stop) => stop.getBoundingClientRect().top > 60);
  else if (key === "ArrowUp" || key === "ArrowDown") to = inNextRow(from, stops, forwards);
  if (!to) return false;
  to.focus({ preventScroll: true });
  to.scrollIntoView({ block: "nearest" });
  const ends = [here, stops.indexOf(to)].filter((end) => end >= 0);
  if (selecting) select(stops.slice(Math.min(...ends), Math.max(...ends) + 1));
  return true;
}

function inNextRow(from, stops, down) {
  const origin = from.getBoundingClientRect();
  let [best, least] = [null, Infinity];
  for (const stop of stops) {
    const { top, left } = stop.getBoundingClientRect();
    const drop = (top - origin.top) * (down ? 1 : -1);
    const cost = 100 * drop + Math.abs(left - origin.left);
    if (drop > origin.height / 2 && cost < least) [best, least] = [stop, cost];
  }
  return best;
}
