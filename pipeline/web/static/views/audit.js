// What the replies say. The questions have a view of their own, so that no figure sways a reply.

import { get, withQuery } from "../api.js";
import { name } from "../cards.js";
import { button, choice, count, empty, figure, h, percent, plural } from "../dom.js";
import { go } from "../router.js";

const LABELS = { current: "Labels now", arrival: "On arrival" };
const SPANS = { 1: "Day", 7: "Week", 30: "Month", "": "All" };

export async function auditView(query) {
  const scope = { labels: query.get("labels") ?? "current", days: query.get("days") ?? "" };
  const [report, { waiting }] = await Promise.all([get("/audit", scope), get("/audit/question")]);
  const switcher = (field, options) =>
    choice(options, scope[field], (value) => {
      go(withQuery("#/audit", { ...scope, [field]: value }));
    });
  const note = "Estimated from your replies on a random sample of arrivals, with 95% intervals.";
  return [
    h(
      "header.title",
      h("div", h("h1", "Audit"), h("p", note)),
      h(
        "div.buttons",
        switcher("labels", LABELS),
        switcher("days", SPANS),
        waiting > 0 && button("Start auditing", "s", () => go("#/audit/question"), "primary"),
      ),
    ),
    report.accuracy.replies
      ? content(report, waiting)
      : empty(
          "No replies yet",
          waiting
            ? `${plural(waiting, "picture")} to audit. 200 replies give accuracy within 7 points.`
            : "Pictures are sampled as they arrive, unless --stored-images is 0.",
        ),
  ];
}

const value = ({ estimate }) => (estimate === null ? "–" : percent(estimate));
const bounds = ({ low, high }) => `${percent(low)} to ${percent(high)}`;
const replies = (share) => plural(share.replies, "reply", "replies");

function when({ start, end }) {
  const style = end - start > 3600 ? { timeZone: "UTC" } : { timeStyle: "short" };
  const text = new Date(1000 * start).toLocaleString([], { dateStyle: "medium", ...style });
  return end - start > 86400 ? `Week from ${text}` : text;
}

function content(report, waiting) {
  const { accuracy, new_passed_as_known: passed } = report;
  const named = (groups, nameless) =>
    groups.map((group) => [group.name === null ? h("i", nameless) : name(group), group]);
  const steps = report.over_time.toReversed().map((step) => [h("span", when(step)), step]);
  return [
    h(
      "div.figures.panel",
      figure("Accuracy", value(accuracy), bounds(accuracy)),
      figure(
        "New things passed as known",
        value(passed),
        passed.replies ? `${bounds(passed)}, from ${replies(passed)}` : "no new thing was seen",
      ),
      figure("Replies", count(accuracy.replies), `${count(report.unclear)} could not tell`),
      figure("To audit", count(waiting), "pictures in the sample"),
    ),
    h(
      "div.breakdowns",
      table("By true class", "How many got the right label", named(report.by_class, "New things")),
      table("By label given", "How many deserved it", named(report.by_label, "Novel")),
      table("Over time", "By arrival, newest first", steps),
      table("By camera", "", named(report.by_camera)),
    ),
  ];
}

function table(title, note, rows) {
  const heading = h("header.heading", h("h2", title), h("p", note));
  return rows.length > 0 && h("section.panel", heading, h("div.shares", rows.map(row)));
}

function row([label, share]) {
  const at = (number) => `${100 * number}%`;
  const range = h(
    "span.interval",
    { role: "img", "aria-label": bounds(share), title: bounds(share) },
    h("span", { style: { left: at(share.low), width: at(share.high - share.low) } }),
    share.estimate !== null && h("b", { style: { left: at(share.estimate) } }),
  );
  return h("div.share", label, range, h("strong", value(share)), h("small", replies(share)));
}
