import * as actions from "../actions.js";
import { get, queue, stream } from "../api.js";
import { badge, classLink, kindOf, name } from "../cards.js";
import { line, overTime } from "../charts.js";
import { ago, button, count, empty, figure, h, percent, plural, section } from "../dom.js";
import { stepQueue } from "../keyboard.js";
import { picture } from "../pictures.js";
import { grid, pagedGrid } from "../selection.js";

const IN_A_SECTION = 14;
const PAGE = 70;
const HINTS = {
  Merge: "Make it part of another class",
  Split: "See how it falls into two groups",
  Dismiss: "Junk or background: still answered, but out of the queue and the novel rate",
  Retire: "Stop answering it, and set its images aside",
};

export async function classView(id) {
  const info = await get(`/classes/${id}`);
  const page = (order, offset) => get(`/classes/${info.id}/images`, { order, offset, limit: PAGE });
  const [byTypicality, byDoubt] = await Promise.all([page("typical", 0), page("borderline", 0)]);
  const main = h(
    "div",
    images(info, byTypicality, byDoubt, (offset) => page("typical", offset)),
  );
  return [title(info), h("div.columns", main, h("aside", facts(info), nearest(info)))];
}

function title(info) {
  const place = queue().findIndex(({ id }) => id === info.id) + 1;
  const note = place ? `${count(place)} of ${count(queue().length)} in the queue` : null;
  const act = (label, key, action, style) =>
    Object.assign(
      button(label, key, () => action(info), style),
      { title: HINTS[label] ?? "" },
    );
  return h(
    "header.title",
    h(
      "div",
      h("div.line", h("h1", name(info)), badge(info)),
      h("p", [`Class ${info.id}`, note].filter(Boolean).join(" · ")),
    ),
    h(
      "div.buttons",
      act(
        info.awaiting ? "Name" : "Rename",
        "n",
        actions.rename,
        info.awaiting ? "primary" : "plain",
      ),
      act("Merge", "m", actions.merge),
      act("Split", "s", actions.split),
      act(info.dismissed ? "Reinstate" : "Dismiss", "d", actions.dismiss),
      act("Retire", "r", actions.retire),
      queue().length > Number(info.awaiting) && button("Next", "j", () => stepQueue(1)),
    ),
  );
}

function images(home, byTypicality, byDoubt, page) {
  const { total } = byTypicality;
  if (!total)
    return empty(
      "No images to show",
      "The stream has not seen this class, or no longer holds its images.",
    );
  const typical = byTypicality.images.slice(0, Math.min(IN_A_SECTION, Math.ceil(total / 2)));
  const borderline = byDoubt.images
    .filter(({ key }) => !typical.some((image) => image.key === key))
    .slice(0, IN_A_SECTION);
  const shown = [...typical, ...borderline];
  return [
    section("Typical", "Closest to the middle of the class", grid(typical, { home })),
    borderline.length > 0 &&
      section("Borderline", "Closest to another class", grid(borderline, { home })),
    total > shown.length &&
      section(
        "The rest",
        plural(total - shown.length, "image"),
        pagedGrid(byTypicality, page, { home, shown }),
      ),
  ];
}

function facts(info) {
  const { growth } = info;
  const latest = Math.min(1000, stream.overview.images);
  const series = growth && overTime(growth, growth.sizes.slice(1), (size) => plural(size, "image"));
  return h(
    "section.panel",
    h(
      "div.figures",
      figure("Images", count(info.size)),
      latest > 0 && figure(`Of the latest ${count(latest)}`, percent(info.recent / (latest || 1))),
      growth && [
        figure("First seen", ago(info.first_seen)),
        figure("Last seen", ago(info.last_seen)),
      ],
    ),
    growth && line({ ...series, format: count, kind: kindOf(info) }),
  );
}

function nearest(info) {
  const row = (other) =>
    h(
      "div.neighbour",
      h(
        "div.line",
        h("a.name", { href: classLink(other.id) }, name(other)),
        h("small", { title: "The cosine of their centres" }, percent(other.similarity)),
        button("Merge into", null, () => actions.mergeInto(info, other), "quiet"),
      ),
      other.cover.length > 0 &&
        h(
          "a.sheet",
          { href: classLink(other.id), tabindex: -1, "aria-hidden": "true" },
          other.cover.map(picture),
        ),
    );
  return h("section.panel", h("header.heading", h("h2", "Nearest classes")), info.nearest.map(row));
}
