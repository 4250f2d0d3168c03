// The camera filter, which the views of classes and images share.

import { get, stream } from "./api.js";
import { h } from "./dom.js";
import { go } from "./router.js";

/** Return a menu, or nothing on a stream without cameras. `next` is the view after a choice. */
export async function cameraFilter(next = () => undefined) {
  const cameras = await get("/cameras");
  if (!cameras.includes(stream.camera)) stream.camera = "";
  if (!cameras.length) return null;
  const option = (value) =>
    h("option", { value, selected: value === stream.camera }, value || "All cameras");
  const onchange = ({ target }) => {
    stream.camera = target.value;
    target.blur();
    go(next());
  };
  const names = cameras.sort(new Intl.Collator([], { numeric: true }).compare);
  return h("select", { "aria-label": "Camera", onchange }, ["", ...names].map(option));
}
