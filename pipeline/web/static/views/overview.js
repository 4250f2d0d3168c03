import { mergeInto } from "../actions.js";
import { get, queue, stream } from "../api.js";
import { KIND_NAMES, card, classLink, kindOf, name, thumbnail } from "../cards.js";
import { bars, line, meter, overTime } from "../charts.js";
import { button, choice, count, empty, figure, h, percent, plural, section, sum } from "../dom.js";
import { stepQueue } from "../keyboard.js";
import { picture } from "../pictures.js";
import { go } from "../router.js";

const SPANS = { 3600: "Hour", 86400: "Day", 604800: "Week" };
const QUEUE_SHOWN = 14;
const LARGEST_SHOWN = 6;
const NEWEST_SHOWN = 7;
const MERGES_SHOWN = 6;
// Fewer images give a rate that is mostly noise.
const FEWEST_FOR_A_RATE = 100;

export async function overviewView() {
  const [waiting, newest, largest, merges] = await Promise.all([
    get("/classes", { kind: "awaiting", order: "size", limit: QUEUE_SHOWN }),
    get("/classes", { kind: "awaiting", order: "newest", limit: NEWEST_SHOWN }),
    get("/classes", { order: "size", limit: LARGEST_SHOWN }),
    get("/merges", { limit: MERGES_SHOWN }),
  ]);
  return h("div.overview", content(waiting, newest, largest, merges));
}

function content(waiting, newest, largest, merges) {
  const { overview } = stream;
  const classes = overview.distribution.map(([name, kind, size]) => ({ name, kind, size }));
  const ofKind = (wanted) => classes.filter(({ kind }) => kind === wanted);
  const spans = choice(SPANS, stream.seconds, (seconds) => {
    stream.seconds = seconds;
    go();
  });
  const review =
    waiting.length > 0 && button("Start reviewing", "j", () => stepQueue(1), "primary");
  const about = `Model ${overview.model} · catalog version ${overview.catalog_version}`;
  const known = ofKind("known").length;
  return [
    h(
      "header.title",
      h("div", h("h1", "Overview"), h("p", about)),
      h("div.buttons", spans, review),
    ),
    h(
      "div.figures.panel",
      figure(
        "Images",
        count(overview.images),
        `${count(overview.stored_images)} stored for review`,
      ),
      figure(
        "Classes",
        count(classes.length),
        `${count(known)} known, ${count(classes.length - known)} other`,
      ),
      figure(
        "To review",
        count(queue().length),
        `holding ${plural(sum(ofKind("awaiting").map((c) => c.size)), "image")}`,
      ),
      figure("Novel images", count(overview.waiting), "waiting for a class"),
    ),
    overview.traffic && h("div.pair", throughput(overview.traffic), novelRate(overview.traffic)),
    queue().length > QUEUE_SHOWN &&
      section("Found last", "Newest first", h("div.cards.newest", newest.map(card))),
    section(
      "Awaiting review",
      queue().length > QUEUE_SHOWN
        ? h(
            "a",
            { href: "#/classes?kind=awaiting", onclick: () => (stream.camera = "") },
            `All ${count(queue().length)}`,
          )
        : "Largest first",
      waiting.length
        ? h("div.cards", waiting.map(card))
        : empty("Nothing awaits review", "Classes appear here as the stream discovers them."),
    ),
    merges.length > 0 &&
      section(
        "Suggested merges",
        "They look alike, and may still differ",
        h("div.merges", merges.map(suggestion)),
      ),
    overview.images > 0 && classes.length > 0 && distribution(classes, largest),
  ];
}

function suggestion({ source, into }) {
  const side = (info) =>
    h(
      "a",
      { href: classLink(info.id) },
      h("span.sheet", info.cover.slice(0, 2).map(picture)),
      name(info),
    );
  const compare = button("Compare", null, () => mergeInto(source, into, () => undefined));
  compare.ariaLabel = `Compare ${source.name} with ${into.name}`;
  return h("div.panel.merge", side(source), h("span", "→"), side(into), compare);
}

const panel = (title, value, chart) =>
  h("section.panel", h("header.heading", h("h2", title), h("p", value)), chart);

function throughput(traffic) {
  const perSecond = sum(traffic.images) / traffic.images.length / traffic.step;
  const [unit, seconds] =
    perSecond >= 1 ? ["second", 1] : perSecond >= 1 / 60 ? ["minute", 60] : ["hour", 3600];
  const format = (rate) => count(Number(rate.toPrecision(3)));
  const rates = traffic.images.map((images) => (images / traffic.step) * seconds);
  const series = overTime(traffic, rates, (_, x) => plural(traffic.images[x], "image"));
  const mean = [
    h("b", format(perSecond * seconds)),
    ` images ${unit === "hour" ? "an" : "a"} ${unit}`,
  ];
  return panel("Throughput", mean, bars({ ...series, format }));
}

function novelRate(traffic) {
  const { images, novel } = traffic;
  const shares = images.map((all, x) => (all ? novel[x] / all : null));
  const series = overTime(traffic, shares, (_, x) => `${count(novel[x])} of ${count(images[x])}`);
  let [all, strangers] = [0, 0];
  for (let x = images.length - 1; x >= 0 && all < FEWEST_FOR_A_RATE; x--) {
    all += images[x];
    strangers += novel[x];
  }
  const latest = all
    ? [h("b", percent(strangers / all)), ` of the latest ${plural(all, "image")}`]
    : "No images";
  return panel("Novel rate", latest, line({ ...series, format: percent, kind: "novel" }));
}

function distribution(classes, largest) {
  const kinds = classes.map(({ kind }) => kind);
  const chart = bars({
    values: classes.map(({ size }) => size),
    kinds,
    format: count,
    ends: ["largest", `${plural(classes.length, "class", "classes")}, by size`, "smallest"],
    hints: classes.length <= 300 ? classes.map((c) => `${c.name}: ${count(c.size)}`) : undefined,
  });
  const legend = Object.entries(KIND_NAMES)
    .filter(([kind]) => kinds.includes(kind))
    .map(([kind, label]) => h(`span.legend.${kind}`, label));
  const row = (info) =>
    h(
      "a.rank",
      { href: classLink(info.id) },
      thumbnail(info),
      name(info),
      meter(info.size / (classes[0].size || 1), kindOf(info)),
      h("small", count(info.size)),
    );
  return h(
    "div.pair.distribution",
    panel("Class distribution", legend, chart),
    panel("Largest classes", "Images", largest.map(row)),
  );
}
