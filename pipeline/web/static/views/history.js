import { classesById, get } from "../api.js";
import { classLink, thumbnail } from "../cards.js";
import { hasImages, redo, undo } from "../deciding.js";
import { ago, button, count, empty, h, pager, plural, section } from "../dom.js";
import { grid } from "../selection.js";
import { complain } from "../toast.js";

const PAGE = 100;

export async function historyView() {
  const list = h("ol.panel.log");
  async function extend() {
    const decisions = await get("/decisions", { limit: PAGE, offset: list.children.length });
    const classes = await classesById(decisions.map(({ class_id }) => class_id));
    list.append(...decisions.map((decision) => row(decision, classes.get(decision.class_id))));
    return decisions.length === PAGE;
  }
  const more = pager(await extend(), extend, complain);
  const note = "Every decision, newest first. Each can be undone unless a later one builds on it.";
  return [
    h("header.title", h("div", h("h1", "History"), h("p", note))),
    list.children.length
      ? list
      : empty("No decisions yet", "What you name, merge, split or move is listed here."),
    more,
  ];
}

function row(decision, info) {
  const { number, time, action, summary, undone_by } = decision;
  const text = h("bdi", summary);
  const href =
    hasImages(decision) && !undone_by ? `#/history/${number}` : info && classLink(info.id);
  const [verb, past, reverse] =
    action === "undo" ? ["Redo", "Redone", redo] : ["Undo", "Undone", undo];
  const reversal = button(verb, null, () => reverse(number));
  reversal.ariaLabel = `${verb} decision ${number}`;
  return h(
    undone_by ? "li.undone" : "li",
    h("small", number),
    info ? thumbnail(info) : h("span.picture.missing"),
    href ? h("a", { href, "data-walk": true }, text) : h("span", text),
    h("small", ago(time)),
    undone_by ? h("small", `${past} by ${undone_by}`) : reversal,
  );
}

/** The images of one decision. */
export async function decisionView(number) {
  const path = `/decisions/${number}`;
  const [{ summary }, { chosen, followed }] = await Promise.all([
    get(path),
    get(`${path}/images`, { limit: 1000 }),
  ]);
  const part = (title, { total, images }) => {
    const note = `${total > images.length ? `${count(images.length)} of ` : ""}${plural(total, "image")}`;
    return total > 0 && section(title, note, grid(images, { captions: true }));
  };
  return [
    h(
      "header.title",
      h("div", h("h1", `Decision ${number}`), h("p", h("bdi", summary))),
      h(
        "div.buttons",
        button("Undo it", null, () => undo(Number(number))),
      ),
    ),
    part("Chosen by a person", chosen),
    part("Look-alikes that followed", followed),
  ];
}
