// Which view the address names, and showing it once its data is there.

import { refresh, setToken } from "./api.js";
import { byId, fill } from "./dom.js";

const main = byId("view");
let busy = 0;
let latest = 0;
let shownAt = null;
let site;

/** `routes` pair a pattern with a view. `failure` is the view of an error. */
export function start(routes, { failure, leaving, arrived }) {
  site = { routes, failure, leaving, arrived };
  addEventListener("hashchange", () => go());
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

/** Show a view, by default the present one afresh. */
export function go(address) {
  // A token in the link is kept out of the address bar and the history.
  if (location.hash.startsWith("#token=")) {
    setToken(location.hash.slice("#token=".length));
    history.replaceState(null, "", "#/");
  }
  if (address && address !== location.hash) history.pushState(null, "", address);
  const [turn, path] = [++latest, location.hash.slice(1) || "/"];
  return working(async () => {
    const content = await build(path).catch(site.failure);
    if (turn !== latest) return;
    site.leaving();
    fill(main, content);
    if (path !== shownAt) scrollTo(0, 0);
    shownAt = path;
    site.arrived(path);
  });
}

async function build(path) {
  const [pattern, view] = site.routes.find(([candidate]) => candidate.test(path));
  await refresh();
  return view(...path.match(pattern).slice(1));
}
