// The one message at the foot of the page.

import { byId, fill, h } from "./dom.js";

let fading;

export function say(text, style, ...more) {
  fill(byId("toast"), h(`div.toast.${style}`, h("bdi", text), more));
  clearTimeout(fading);
  fading = setTimeout(() => fill(byId("toast")), 8000);
}

export const complain = (error) => say(error.message, "error");
