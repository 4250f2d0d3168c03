// The ways in which a class is shown in brief.

import { count, h, plural } from "./dom.js";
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

export const badge = (info) =>
  h(`span.badge.${kindOf(info)}`, info.unlike ? "Changed" : KIND_NAMES[kindOf(info)]);

/** The stream's images, then the taught and the training ones, each counted apart. */
export function holdings({ size, taught = 0, training = 0 }, most = 3) {
  const parts = [
    size && plural(size, "image"),
    taught && `${count(taught)} taught`,
    training && `${count(training)} training`,
  ];
  return parts.filter(Boolean).slice(0, most).join(" · ") || "0 images";
}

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
    h("span.line", h("small", holdings(info, 1)), badge(info)),
  );
}
