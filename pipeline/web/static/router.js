// Which view the address names, and showing it once its data is there.

import { refresh, setToken } from "./api.js";
import { byId, fill, h } from "./dom.js";
import { forgetDeleted } from "./pictures.js";
import { extendAsBefore, placeIn, returnTo } from "./place.js";

const PLACES_KEPT = 50;
const main = byId("view");
const places = new Map();
let busy = 0;
let latest = 0;
let shownAt = null;
let site;

/** `routes` pair a pattern with a view. `failure` is the view of an error. */
export function start(routes, { failure, arrived }) {
  site = { routes, failure, arrived };
  history.scrollRestoration = "manual";
  // Only an entry that has been shown has a state, so this tells Back from a link.
  addEventListener("hashchange", () => go(undefined, { resume: history.state !== null }));
  return go();
}

export const isBusy = () => busy > 0;

/** Meanwhile keys are ignored, since they would act on a view that is about to go. */
export async function working(work) {
  main.ariaBusy = ++busy > 0;
  try {
    return await work();
  } finally {
    main.ariaBusy = --busy > 0;
  }
}

const here = () => location.hash || "#/";

/** Show a view, by default the present one afresh. With `resume`, it is as it was left. */
export function go(address, { resume = false } = {}) {
  // A token in the link is kept out of the address bar and the history.
  if (location.hash.startsWith("#token=")) {
    setToken(location.hash);
    history.replaceState(null, "", "#/");
  }
  if (address && address !== location.hash) history.pushState(null, "", address);
  const content = () => update().then(build).catch(site.failure);
  return working(() => show(content, resume));
}

/** Draw the present view again, without holding up the keys. */
export const redraw = () => show(build);

/** Give the present view another address, after it has changed itself. */
export function readdress(address) {
  history.replaceState(history.state, "", address);
  shownAt = address;
}

export async function update() {
  await refresh();
  forgetDeleted();
}

async function show(content, resume = false) {
  const [turn, address] = [++latest, here()];
  const earlier = () => (address === shownAt ? placeIn(main) : resume && places.get(address));
  const draft = h("div", await content());
  await extendAsBefore(draft, earlier());
  if (turn !== latest) return;
  const place = earlier();
  places.delete(shownAt);
  places.set(shownAt, placeIn(main));
  if (places.size > PLACES_KEPT) places.delete(places.keys().next().value);
  fill(main, [...draft.childNodes]);
  returnTo(main, place);
  if (history.state === null) history.replaceState({}, "");
  shownAt = address;
  site.arrived(address);
}

function build() {
  const [, path, query] = here().match(/^#([^?]*)\??(.*)$/);
  const [pattern, view] = site.routes.find(([candidate]) => candidate.test(path));
  return view(...path.match(pattern).slice(1), new URLSearchParams(query));
}
