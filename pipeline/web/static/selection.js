// Grids of images, the selection that they share, and the bar that acts on it.

import * as actions from "./actions.js";
import { button, byId, count, fill, h, pager, percent } from "./dom.js";
import { picture } from "./pictures.js";
import { go } from "./router.js";
import { complain } from "./toast.js";

const imageOf = new WeakMap();
const tiles = () => [...document.querySelectorAll(".tile")];
const isSelected = (tile) => tile.ariaSelected === "true";
let lastClicked = null;

/** `home` is the class whose page this is, if any. */
export function grid(images, { home, captions } = {}) {
  const element = h("div.grid", { role: "listbox", "aria-multiselectable": "true" });
  element.home = home;
  element.add = (more) => element.append(...more.map((image) => tile(image, captions)));
  element.add(images);
  return element;
}

/** A grid that fetches its next page on demand. `page(offset)` gives { total, images }. */
export function pagedGrid(first, page, { shown = [], ...options } = {}) {
  const seen = new Set(shown.map(({ key }) => key));
  const element = grid([], options);
  let offset = 0;
  function add({ total, images }) {
    element.add(images.filter(({ key }) => !seen.has(key) && seen.add(key)));
    offset += images.length;
    return offset < total;
  }
  return [element, pager(add(first), () => page(offset).then(add), complain)];
}

/** Who gave an image its class, unless the model did and may change it. */
function markOf({ starting, taught, by_person, pinned, class_id }) {
  if (starting) return h("span.mark", "training");
  const decided = class_id === null ? "set aside" : taught ? "taught" : "confirmed";
  if (by_person) return h("span.mark.person", { title: "A person chose this" }, decided);
  const title = "Pinned by a decision on its class. Nobody chose it";
  return pinned && h("span.mark", { title }, class_id === null ? "set aside" : "pinned");
}

function tile(image, captions) {
  const look = () => go(`#/lookup/${image.key}`);
  const element = h(
    "div.tile",
    {
      role: "option",
      tabindex: 0,
      title: image.id,
      "aria-label": image.id,
      "aria-selected": "false",
      "aria-disabled": image.starting && "true",
      "data-walk": true,
      "data-tile": image.key,
      onclick: (event) => choose(element, event.shiftKey),
      ondblclick: look,
      onkeydown: (event) => {
        if (event.key === "Enter") look();
        if (event.key !== " ") return;
        event.preventDefault();
        choose(element, event.shiftKey);
      },
    },
    image.stored ? picture(image.key) : h("span.picture.missing", h("bdi", image.id)),
    markOf(image),
    image.camera && !captions ? h("bdi.mark.camera.name", image.camera) : null,
    captions &&
      h(
        "span.line",
        h("bdi.name", image.label ?? "novel"),
        image.similarity !== null && h("small", percent(image.similarity)),
      ),
  );
  if (!image.starting) imageOf.set(element, image);
  return element;
}

function choose(element, asRange) {
  const all = tiles();
  const ends = [all.indexOf(lastClicked), all.indexOf(element)].sort((a, b) => a - b);
  if (asRange && ends[0] >= 0) select(all.slice(ends[0], ends[1] + 1));
  else select([element], !isSelected(element));
  lastClicked = element;
}

export function select(elements, selected = true) {
  for (const element of elements) if (imageOf.has(element)) element.ariaSelected = selected;
  const chosen = tiles().filter(isSelected);
  const images = chosen.map((element) => imageOf.get(element));
  const home = chosen[0]?.parentElement.home;
  byId("selection").hidden = !images.length;
  fill(
    byId("selection"),
    images.length > 0 && [
      h("strong", `${count(images.length)} selected`),
      home && button("Confirm", "y", () => actions.give(images, home)),
      button("Move to", "v", () => actions.move(images, home?.nearest)),
      button("New class", "c", () => actions.create(images)),
      button("Set aside", "x", () => actions.give(images, null)),
      button("Delete copy", "Delete", () => actions.deleteCopies(images)),
      button("Clear", "Escape", selectNone),
    ],
  );
}

export const selectAll = () => select(tiles());

export const selectNone = () => select(tiles(), false);
