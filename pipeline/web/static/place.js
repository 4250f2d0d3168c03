// A person's place in a view: scroll position, selection, focus and the pages opened.

import { select } from "./selection.js";

const stopsOf = (view) => [...view.querySelectorAll("a, button, input, select, [data-walk]")];
const nameOf = ({ tagName, dataset, hash, ariaLabel, textContent }) =>
  `${tagName} ${dataset.tile ?? hash ?? dataset.key ?? ariaLabel ?? textContent}`;
const pagersOf = (view) => [...view.querySelectorAll("[data-pages]")];

export function placeIn(view) {
  const stops = stopsOf(view);
  const index = stops.indexOf(document.activeElement);
  const selected = [...view.querySelectorAll(".tile[aria-selected=true]")];
  return {
    top: scrollY,
    selected: new Set(selected.map(({ dataset }) => dataset.tile)),
    focus: index < 0 ? null : { index, name: nameOf(stops[index]) },
    pages: pagersOf(view).map(({ dataset }) => Number(dataset.pages)),
  };
}

/** Press "Show more" as often as before, while the view is not yet on the page. */
export async function extendAsBefore(view, place) {
  for (const [index, pager] of pagersOf(view).entries()) {
    for (let page = 1; place && page < place.pages[index] && !pager.hidden; page++) {
      await pager.extend();
    }
  }
}

export function returnTo(view, place) {
  const { top = 0, selected = new Set(), focus } = place || {};
  select([...view.querySelectorAll(".tile")].filter(({ dataset }) => selected.has(dataset.tile)));
  if (focus) {
    const stops = stopsOf(view);
    const same = [stops[focus.index], ...stops].find((stop) => stop && nameOf(stop) === focus.name);
    // The image that has taken its place carries on the walk. Another button would be a trap.
    const next = stops[Math.min(focus.index, stops.length - 1)];
    (same ?? (next?.matches(".tile") ? next : null))?.focus({ preventScroll: true });
  }
  scrollTo(0, top);
}
