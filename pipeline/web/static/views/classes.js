import { bySize, stream } from "../api.js";
import { KIND_NAMES, card, kindOf } from "../cards.js";
import { choice, empty, fill, h, plural } from "../dom.js";

const AT_A_TIME = 70;
const collator = new Intl.Collator([], { numeric: true });
const ORDERS = {
  Size: (a, b) => b.awaiting - a.awaiting || bySize(a, b),
  Recent: (a, b) => b.recent - a.recent || bySize(a, b),
  Name: (a, b) => collator.compare(a.name, b.name),
};
const wanted = { text: "", kind: "all", order: "Size" };

export function classesView() {
  const [cards, end, total] = [h("div.cards"), h("div"), h("p")];
  let unshown = [];

  // Cards are added as the end comes near, so that thousands of classes cost no more than a few.
  const watcher = new IntersectionObserver((seen) => seen.at(-1).isIntersecting && extend(), {
    rootMargin: "600px",
  });
  function extend() {
    cards.append(...unshown.splice(0, AT_A_TIME).map(card));
    watcher.disconnect();
    if (unshown.length) watcher.observe(end);
  }
  function update(change) {
    const { text, kind, order } = Object.assign(wanted, change);
    unshown = stream.classes
      .filter((info) => kind === "all" || kindOf(info) === kind)
      .filter((info) => info.name.toLowerCase().includes(text.trim().toLowerCase()))
      .sort(ORDERS[order]);
    fill(total, plural(unshown.length, "class", "classes"));
    fill(end, !unshown.length && empty("No class matches", "Try another filter."));
    fill(cards);
    extend();
  }

  const filter = h("input", {
    placeholder: "Filter by name (F)",
    "aria-label": "Filter by name",
    "data-key": "f",
    value: wanted.text,
    oninput: () => update({ text: filter.value }),
  });
  const orders = Object.fromEntries(Object.keys(ORDERS).map((order) => [order, order]));
  const controls = h(
    "div.buttons",
    filter,
    choice({ all: "All", ...KIND_NAMES }, wanted.kind, (kind) => update({ kind })),
    choice(orders, wanted.order, (order) => update({ order })),
  );
  update({});
  return [h("header.title", h("div", h("h1", "Classes"), total), controls), cards, end];
}
