// Stored copies are fetched with the token as they scroll into view, and shown from memory.

import { storedCopy } from "./api.js";
import { h } from "./dom.js";

const KEPT = 1500;
// Fewer than the browser's six connections, so that an action never queues behind pictures.
const AT_ONCE = 4;

const urls = new Map();
const wanted = new Set();
let loading = 0;

const watcher = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) {
      if (isIntersecting) wanted.add(target);
      else wanted.delete(target);
    }
    loadWanted();
  },
  { rootMargin: "300px" },
);

export function picture(key) {
  const frame = h("span.picture", { "data-picture": key });
  if (urls.has(key)) show(frame, urls.get(key));
  else watcher.observe(frame);
  return frame;
}

export function forgetPicture(key) {
  URL.revokeObjectURL(urls.get(key));
  urls.delete(key);
}

function show(frame, src) {
  frame.replaceChildren(h("img", { src, alt: "", draggable: "false" }));
}

function loadWanted() {
  for (const frame of wanted) {
    if (loading >= AT_ONCE) return;
    wanted.delete(frame);
    watcher.unobserve(frame);
    if (frame.isConnected) load(frame, Number(frame.dataset.picture));
  }
}

async function load(frame, key) {
  loading += 1;
  try {
    const copy = urls.has(key) || (await storedCopy(key));
    if (!urls.has(key)) urls.set(key, URL.createObjectURL(copy));
    show(frame, urls.get(key));
    if (urls.size > KEPT) forgetPicture(urls.keys().next().value);
  } catch {
    frame.classList.add("missing");
  } finally {
    loading -= 1;
    loadWanted();
  }
}
