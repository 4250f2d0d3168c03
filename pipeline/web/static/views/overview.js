import { bySize, queue, stream } from "../api.js";
import { KIND_NAMES, card, classLink, kindOf, name, thumbnail } from "../cards.js";
import { bars, line, meter, overTime } from "../charts.js";
import {
  button,
  choice,
  count,
  empty,
  figure,
  fill,
  h,
  percent,
  plural,
  section,
  sum,
} from "../dom.js";
import { stepQueue } from "../keyboard.js";
import { go } from "../router.js";

const SPANS = { 3600: "Hour", 86400: "Day", 604800: "Week" };
const QUEUE_SHOWN = 14;
const LARGEST_SHOWN = 6;

export function overviewView() {
  const element = h("div.overview", content());
  element.redraw = () => {
    const focused = document.activeElement.hash;
    fill(element, content());
    [...element.querySelectorAll("a")]
      .find(({ hash }) => hash === focused)
      ?.focus({ preventScroll: true });
  };
  return element;
}

function content() {
  const { overview, classes } = stream;
  const waiting = queue();
  const spans = choice(SPANS, stream.seconds, (seconds) => {
    stream.seconds = seconds;
    go();
  });
  const review =
    waiting.length > 0 && button("Start reviewing", "j", () => stepQueue(1), "primary");
  const about = `Model ${overview.model} · catalog version ${overview.catalog_version}`;
  const known = classes.filter((info) => info.known).length;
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
        `${count(known)} known, ${count(classes.length - known)} new`,
      ),
      figure(
        "To review",
        count(waiting.length),
        `holding ${plural(sum(waiting.map((c) => c.size)), "image")}`,
      ),
      figure("Novel images", count(overview.waiting), "waiting for a class"),
    ),
    overview.traffic && h("div.pair", throughput(overview.traffic), novelRate(overview.traffic)),
    section(
      "Awaiting review",
      waiting.length > QUEUE_SHOWN
        ? h("a", { href: "#/classes" }, `All ${count(waiting.length)}`)
        : "Largest first",
      waiting.length
        ? h("div.cards", waiting.slice(0, QUEUE_SHOWN).map(card))
        : empty("Nothing awaits review", "Classes appear here as the stream discovers them."),
    ),
    overview.images > 0 && distribution([...classes].sort(bySize)),
  ];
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
  const mean = [h("b", percent(sum(novel) / (sum(images) || 1))), " novel on arrival"];
  return panel("Novel rate", mean, line({ ...series, format: percent, kind: "novel" }));
}

function distribution(classes) {
  const kinds = classes.map(kindOf);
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
    panel("Largest classes", "Images", classes.slice(0, LARGEST_SHOWN).map(row)),
  );
}
