import * as actions from "../actions.js";
import { get, queue, stream } from "../api.js";
import { cameraFilter } from "../cameras.js";
import { badge, classLink, kindOf, name } from "../cards.js";
import { line, overTime } from "../charts.js";
import { ago, button, count, empty, figure, h, percent, plural, section } from "../dom.js";
import { stepQueue } from "../keyboard.js";
import { picture } from "../pictures.js";
import { grid, pagedGrid } from "../selection.js";

const IN_A_SECTION = 14;
const PAGE = 70;
const HINTS = {
  Keep: "Its unlike images belong here",
  Merge: "Make it part of another class",
  Split: "See how it falls into two groups",
  Dismiss: "Junk or background: still answered, but out of the queue and the novel rate",
  Retire: "Stop answering it, and set its images aside",
};

export async function classView(id) {
  const [info, cameras] = await Promise.all([get(`/classes/${id}`), cameraFilter()]);
  const [path, { camera }] = [`/classes/${info.id}`, stream];
  const page = (order, offset) => get(`${path}/images`, { order, offset, camera, limit: PAGE });
  const [byTypicality, byDoubt, unlike] = await Promise.all([
    page("typical", 0),
    page("borderline", 0),
    info.unlike ? get(`${path}/unlike`, { limit: 1000 }) : { images: [] },
  ]);
  const strays = unlike.images.filter((image) => !camera || image.camera === camera).slice(0, PAGE);
  const main = h(
    "div",
    camera
      ? h(
          "p.notice",
          `Only the images from ${camera} are shown. Decisions on the class cover all cameras.`,
        )
      : null,
    info.unlike > 0 && drift(info, strays),
    images(info, byTypicality, byDoubt, strays, (offset) => page("typical", offset)),
  );
  return [title(info, cameras), h("div.columns", main, h("aside", facts(info), nearest(info)))];
}

function drift(home, strays) {
  const note = `${plural(home.unlike, "image")} since its last review. Split or move them, or keep them`;
  return section("Unlike its confirmed images", note, grid(strays, { home }));
}

function title(info, cameras) {
  const place = queue().indexOf(info.id) + 1;
  const isUnnamed = info.awaiting && !info.unlike;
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
      cameras,
      info.unlike > 0 && act("Keep", null, actions.keep, "primary"),
      act(isUnnamed ? "Name" : "Rename", "n", actions.rename, isUnnamed ? "primary" : "plain"),
      act("Merge", "m", actions.merge),
      act("Split", "s", actions.split),
      act(info.dismissed ? "Reinstate" : "Dismiss", "d", actions.dismiss),
      act("Retire", "r", actions.retire),
      queue().length > Number(info.awaiting) && button("Next", "j", () => stepQueue(1)),
    ),
  );
}

function images(home, byTypicality, byDoubt, strays, page) {
  const { total } = byTypicality;
  if (!total)
    return empty(
      "No images to show",
      "The stream has not seen this class, or no longer holds its images.",
    );
  const shown = [...strays];
  function take(candidates, most) {
    const taken = candidates
      .filter(({ key }) => !shown.some((image) => image.key === key))
      .slice(0, most);
    shown.push(...taken);
    return taken;
  }
  const typical = take(byTypicality.images, Math.min(IN_A_SECTION, Math.ceil(total / 2)));
  const borderline = take(byDoubt.images, IN_A_SECTION);
  const training = byTypicality.training - shown.filter(({ starting }) => starting).length;
  return [
    section("Typical", "Closest to the middle of the class", grid(typical, { home })),
    borderline.length > 0 &&
      section("Borderline", "Closest to another class", grid(borderline, { home })),
    total > shown.length &&
      section(
        "The rest",
        actions.amount({ total: total - shown.length, training }),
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
      info.taught > 0 && figure("Taught", count(info.taught)),
      info.training > 0 && figure("From training", count(info.training)),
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
        info.likely_merges.includes(other.id) && h("span.badge.awaiting", "Suggested"),
        button("Merge into", null, () => actions.mergeInto(info, other), "quiet"),
      ),
      other.cover.length > 0 &&
        h(
          "a.sheet",
          { href: classLink(other.id), tabindex: -1, "aria-hidden": "true" },
          other.cover.map(picture),
        ),
    );
  return (
    info.nearest.length > 0 &&
    h("section.panel", h("header.heading", h("h2", "Nearest classes")), info.nearest.map(row))
  );
}
