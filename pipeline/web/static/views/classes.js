import { listClasses, stream, withQuery } from "../api.js";
import { cameraFilter } from "../cameras.js";
import { KIND_NAMES, card } from "../cards.js";
import { button, choice, count, empty, fill, h, plural } from "../dom.js";
import { go, readdress } from "../router.js";
import { complain } from "../toast.js";

const PAGE = 70;
const ORDERS = { queue: "Size", recent: "Recent", newest: "Newest", name: "Name" };

/** The filter and the page are in the address, so a link shows what it says. */
export async function classesView(query) {
  const wanted = { search: "", kind: "", order: "queue", page: 1, ...Object.fromEntries(query) };
  const address = (change) => withQuery("#/classes", { ...wanted, ...change });
  const cameras = await cameraFilter(() => address({ page: 1 }));
  const [cards, end, note] = [h("div.cards"), h("div"), h("p")];
  let latest = 0;

  async function load() {
    const [turn, { page: typed, ...filter }] = [++latest, wanted];
    const page = Math.max(1, Math.floor(typed) || 1);
    const paging = { limit: PAGE, offset: (page - 1) * PAGE };
    const { total, classes } = await listClasses({ ...filter, camera: stream.camera, ...paging });
    if (turn !== latest) return;
    const pages = Math.ceil(total / PAGE);
    const turnTo = (label, key, to) => button(label, key, () => go(address({ page: to })));
    fill(note, plural(total, "class", "classes"), stream.camera && ` seen by ${stream.camera}`);
    fill(cards, classes.map(card));
    fill(
      end,
      !total && empty("No class matches", "Try another filter."),
      total > 0 &&
        (pages > 1 || page > 1) &&
        h(
          "div.more",
          page > 1 && turnTo("Previous", "[", Math.min(page - 1, pages)),
          h("small", `Page ${count(page)} of ${count(pages)}`),
          page < pages && turnTo("Next", "]", page + 1),
        ),
    );
  }
  function update(change) {
    Object.assign(wanted, change, { page: 1 });
    readdress(address());
    load().catch(complain);
  }

  const filter = h("input", {
    placeholder: "Filter by name or id (F)",
    "aria-label": "Filter by name or id",
    "data-key": "f",
    value: wanted.search,
    oninput: () => update({ search: filter.value }),
  });
  const controls = h(
    "div.buttons",
    filter,
    cameras,
    choice({ "": "All", ...KIND_NAMES }, wanted.kind, (kind) => update({ kind })),
    choice(ORDERS, wanted.order, (order) => update({ order })),
  );
  await load();
  return [h("header.title", h("div", h("h1", "Classes"), note), controls), cards, end];
}
