// Stored copies are fetched with the token as they scroll into view, and shown from memory.

import { download, stream } from "./api.js";
import { h } from "./dom.js";

const KEPT = 1500;
// Fewer than the browser's six connections, so that an action never queues behind pictures.
const AT_ONCE = 4;

const urls = new Map();
const wanted = new Set();
let loading = 0;
let lastDeletion = null;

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

export const picture = (key) => pictureAt(`/images/${key}`);

/** `path` is the API's. */
export function pictureAt(path) {
  const frame = h("span.picture", { "data-picture": path });
  if (urls.has(path)) show(frame, urls.get(path));
  else watcher.observe(frame);
  return frame;
}

/** After anybody has deleted copies, every picture is asked for again. */
export function forgetDeleted() {
  if (lastDeletion === stream.overview.last_deletion) return;
  lastDeletion = stream.overview.last_deletion;
  [...urls.keys()].forEach(forget);
  for (const frame of document.querySelectorAll("[data-picture]")) {
    frame.replaceChildren();
    watcher.observe(frame);
  }
}

function forget(path) {
  URL.revokeObjectURL(urls.get(path));
  urls.delete(path);
}

function show(frame, src) {
  frame.replaceChildren(h("img", { src, alt: "", draggable: "false" }));
}

function loadWanted() {
  for (const frame of wanted) {
    if (loading >= AT_ONCE) return;
    wanted.delete(frame);
    watcher.unobserve(frame);
    if (frame.isConnected) load(frame, frame.dataset.picture);
  }
}

async function load(frame, path) {
  loading += 1;
  try {
    const asOf = lastDeletion;
    const copy = urls.has(path) || (await download(path));
    if (asOf !== lastDeletion) return watcher.observe(frame);
    if (!urls.has(path)) urls.set(path, URL.createObjectURL(copy));
    show(frame, urls.get(path));
    if (urls.size > KEPT) forget(urls.keys().next().value);
  } catch {
    frame.classList.add("missing");
  } finally {
    loading -= 1;
    loadWanted();
  }
}
