// One picture of the audit at a time. No label or file name is shown, and no class is preselected.

import { get, post } from "../api.js";
import { name } from "../cards.js";
import { textField } from "../dialogs.js";
import { button, empty, fill, h, plural } from "../dom.js";
import { pictureAt } from "../pictures.js";
import { go } from "../router.js";
import { complain, say } from "../toast.js";

const SHOWN = 9;

export async function questionView() {
  const input = textField("Type the name of its class");
  const list = h("div.options", { role: "listbox" });
  const [stage, progress] = [h("div.subject"), h("p")];
  const replied = [];
  let key, searching;
  let place = -1;
  let saving = false;

  function show(question) {
    key = question.key;
    input.value = "";
    const left = `${plural(question.waiting, "picture")} left`;
    fill(progress, `${plural(replied.length, "reply", "replies")} so far · ${left}`);
    fill(
      stage,
      key === null
        ? empty("Nothing to audit", "More pictures are sampled as they arrive.")
        : pictureAt(`/audit/${key}/picture`),
    );
    return search();
  }

  async function send(request) {
    if (saving) return;
    stage.ariaBusy = saving = true;
    try {
      await show(await request());
    } catch (error) {
      complain(error);
      if ([404, 409].includes(error.status)) await get("/audit/question").then(show, complain);
    }
    stage.ariaBusy = saving = false;
    input.focus();
  }

  function reply(truth, text) {
    // A key that is pressed twice must not reply on a picture that nobody has seen.
    if (!stage.querySelector("img, .missing")) return;
    send(async () => {
      const next = await post(`/audit/${key}/reply`, { truth });
      replied.push(key);
      say(`Replied: ${text}`, "done");
      return next;
    });
  }

  function takeBack() {
    if (replied.length) send(() => post(`/audit/${replied.pop()}/withdraw`));
  }

  function mark(wanted) {
    place = Math.min(wanted, list.children.length - 1);
    [...list.children].forEach((row, index) => (row.ariaSelected = index === place));
  }

  function search() {
    const text = input.value.trim();
    const option = (info) =>
      h("div", { role: "option", onclick: () => reply(info.id, info.name) }, name(info));
    const own = (searching = get("/audit/choices", { search: text, limit: SHOWN }).then((found) => {
      if (own !== searching) return;
      fill(list, found.map(option));
      mark(text ? 0 : -1);
    }, complain));
    return own;
  }

  const shortcuts = {
    "+": ["Something new", "+", () => reply("new", "something new")],
    "?": ["Cannot tell", "?", () => reply("unclear", "cannot tell")],
    ArrowLeft: ["Take back", "←", takeBack],
    Escape: ["Finish", "Esc", () => go("#/audit")],
  };
  input.addEventListener("input", search);
  input.addEventListener("keydown", async (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    // Within a name, such as "C++", these keys are text.
    const shortcut = (!input.value || event.key === "Escape") && shortcuts[event.key];
    if (event.isComposing || !(step || shortcut || event.key === "Enter")) return;
    event.preventDefault();
    if (saving || (event.repeat && !step)) return;
    if (shortcut) return shortcut[2]();
    await searching;
    if (step) mark(Math.max(0, place + step));
    else list.children[place]?.click();
  });
  const controls = Object.values(shortcuts).map(([label, cap, act]) =>
    button([label, h("kbd", { "aria-hidden": "true" }, cap)], null, act),
  );
  input.autofocus = true;
  await show(await get("/audit/question"));
  const hint = "New means of none of the named classes. A reply changes no label.";
  return [
    h("header.title", h("div", h("h1", "What is this?"), progress)),
    h(
      "div.question",
      stage,
      h("div.panel", input, list, h("div.buttons", controls), h("small", hint)),
    ),
  ];
}
