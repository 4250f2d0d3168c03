import { get, stream } from "../api.js";
import { cameraFilter } from "../cameras.js";
import { choice, empty, h, plural } from "../dom.js";
import { go } from "../router.js";
import { pagedGrid } from "../selection.js";

const ORDERS = { alike: "Look-alikes together", newest: "Newest first" };
let order = "alike";

export async function novelView() {
  const cameras = await cameraFilter();
  const { camera } = stream;
  const page = (offset) => get("/novel", { order, offset, camera, limit: 180 });
  const first = await page(0);
  const note = `${plural(first.total, "image")} without a class. Select some that belong together, and make one.`;
  const orders = choice(ORDERS, order, (chosen) => {
    order = chosen;
    go();
  });
  return [
    h(
      "header.title",
      h("div", h("h1", "Novel images"), first.total > 0 && h("p", note)),
      h("div.buttons", cameras, orders),
    ),
    first.total
      ? pagedGrid(first, page)
      : empty(
          "No image is waiting",
          `Every image that the stream holds${camera && ` from ${camera}`} has a class.`,
        ),
  ];
}
