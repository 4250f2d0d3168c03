import { say, undo } from "../actions.js";
import { get, stream } from "../api.js";
import { classLink, thumbnail } from "../cards.js";
import { ago, button, empty, h } from "../dom.js";

const PAGE = 100;

export async function historyView() {
  const list = h("ol.panel.log");
  const more = button("Show more", null, () =>
    extend().catch((error) => say(error.message, "error")),
  );
  async function extend() {
    const decisions = await get("/decisions", { limit: PAGE, offset: list.children.length });
    list.append(...decisions.map(row));
    more.hidden = decisions.length < PAGE;
  }
  await extend();
  const note = "Every decision, newest first. Each can be undone unless a later one builds on it.";
  return [
    h("header.title", h("div", h("h1", "History"), h("p", note))),
    list.children.length
      ? list
      : empty("No decisions yet", "What you name, merge, split or move is listed here."),
    h("div.more", more),
  ];
}

function row({ number, time, action, summary, class_id, undone_by }) {
  const info = stream.classes.find(({ id }) => id === class_id);
  const text = h("bdi", summary);
  return h(
    undone_by ? "li.undone" : "li",
    h("small", number),
    info ? thumbnail(info) : h("span.picture.missing"),
    info ? h("a", { href: classLink(info.id), "data-walk": true }, text) : h("span", text),
    h("small", ago(time)),
    undone_by
      ? h("small", `Undone by ${undone_by}`)
      : action === "undo"
        ? h("small")
        : button("Undo", null, () => undo(number)),
  );
}
