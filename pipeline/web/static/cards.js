// The ways in which a class is shown in brief.

import { h, plural } from "./dom.js";
import { picture } from "./pictures.js";

export const classLink = (id) => `#/classes/${id}`;

export function kindOf(info) {
  if (info.dismissed) return "dismissed";
  if (info.known) return "known";
  return info.awaiting ? "awaiting" : "named";
}

export const KIND_NAMES = {
  awaiting: "To review",
  named: "Named",
  known: "Known",
  dismissed: "Dismissed",
};

export const badge = (info) => h(`span.badge.${kindOf(info)}`, KIND_NAMES[kindOf(info)]);

export const name = (info) => h("bdi.name", { title: info.name }, info.name);

export const thumbnail = (info) =>
  info.cover.length ? picture(info.cover[0]) : h("span.picture.missing");

export function card(info) {
  const cover = info.cover.length < 4 ? thumbnail(info) : info.cover.map(picture);
  return h(
    "a.card",
    { href: classLink(info.id), "data-walk": true },
    h("span.cover", cover),
    name(info),
    h("span.line", h("small", plural(info.size, "image")), badge(info)),
  );
}
