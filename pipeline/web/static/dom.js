// Elements are only ever built from nodes and text, so no name or id can turn into markup.

const SVG_TAGS = new Set(["svg", "path", "rect", "title"]);

/** Build an element from "tag.class.class", optional attributes, and children. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (present(value)) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(present));
  return element;
}

const present = (value) => value !== null && value !== undefined && value !== false;

export const byId = (id) => document.getElementById(id);

/** A button that its key also presses. */
export function button(label, key, onclick, style = "plain") {
  const cap = { Escape: "Esc", Delete: "Del" }[key] ?? key?.toUpperCase();
  const attributes = { type: "button", "data-key": key, onclick };
  return h(`button.${style}`, attributes, label, key && h("kbd", { "aria-hidden": "true" }, cap));
}

/** Buttons of which one is pressed. */
export function choice(options, current, choose) {
  const buttons = Object.entries(options).map(([value, label]) => {
    const onclick = ({ target }) => {
      for (const each of buttons) each.ariaPressed = each === target;
      choose(value);
    };
    return h("button", { "aria-pressed": String(value === current), onclick }, label);
  });
  return h("div.choice", buttons);
}

/** "Show more". `extend` adds a page, and says whether another is left. */
export function pager(hasMore, extend, complain) {
  const more = button("Show more", null, () => more.extend());
  more.extend = async () => {
    more.disabled = true;
    try {
      more.hidden = !(await extend());
      more.dataset.pages++;
    } catch (error) {
      complain(error);
    }
    more.disabled = false;
  };
  more.hidden = !hasMore;
  more.dataset.pages = 1;
  return h("div.more", more);
}

export const section = (title, note, ...content) =>
  h("section", h("header.heading", h("h2", title), h("p", note)), content);

export const empty = (title, note) => h("div.empty", h("strong", title), h("p", note));

export const figure = (label, value, note) =>
  h("div.figure", h("span", label), h("strong", value), note && h("small", note));

export const count = (number) => number.toLocaleString("en");

export const plural = (number, one, many = `${one}s`) =>
  `${count(number)} ${number === 1 ? one : many}`;

export const percent = (share) => `${(100 * share).toFixed(share > 0 && share < 0.1 ? 1 : 0)}%`;

export const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

export const moment = (seconds) =>
  new Date(1000 * seconds).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });

export function ago(seconds) {
  const age = Date.now() / 1000 - seconds;
  const units = [
    ["day", 86400],
    ["hour", 3600],
    ["min", 60],
  ];
  const [unit, length] = units.find(([, size]) => age >= size) ?? [];
  const text =
    unit && `${plural(Math.floor(age / length), unit, unit === "min" ? unit : undefined)} ago`;
  return h("time", { title: moment(seconds) }, text ?? "just now");
}
