// Puts the page together: its views, its bar, and keeping up with a live stream.

import { hasToken, queue, setToken, stream } from "./api.js";
import { classLink } from "./cards.js";
import { redo, showStacks, undo } from "./deciding.js";
import { pickClass, textField } from "./dialogs.js";
import { button, byId, count, empty, fill, h } from "./dom.js";
import { filesOf } from "./files.js";
import { onKey } from "./keyboard.js";
import { go, isBusy, redraw, start, update } from "./router.js";
import { complain } from "./toast.js";
import { auditView } from "./views/audit.js";
import { classView } from "./views/class.js";
import { classesView } from "./views/classes.js";
import { decisionView, historyView } from "./views/history.js";
import { lookUp, lookupView } from "./views/lookup.js";
import { novelView } from "./views/novel.js";
import { overviewView } from "./views/overview.js";
import { questionView } from "./views/question.js";

const POLL_MILLISECONDS = 4000;
const ROUTES = [
  [/^\/classes\/(\d+)$/, classView],
  [/^\/classes$/, classesView],
  [/^\/novel$/, novelView],
  [/^\/lookup(?:\/(-?\d+))?$/, lookupView],
  [/^\/history\/(\d+)$/, decisionView],
  [/^\/history$/, historyView],
  [/^\/audit\/question$/, questionView],
  [/^\/audit$/, auditView],
  [/^/, overviewView],
];

let reachable = true;

function failure(error) {
  reachable = error.status !== 0;
  if (error.status !== 401) {
    return [
      empty("Nothing to show here", error.message),
      h(
        "div.more",
        button("Try again", null, () => go()),
      ),
    ];
  }
  const input = textField("Token");
  input.type = "password";
  const onsubmit = (event) => {
    event.preventDefault();
    setToken(input.value);
    go();
  };
  const note = "It is SPTNET_TOKEN, or else in the link that the stream printed when it started.";
  const open = h("button.primary", "Open");
  const title = hasToken() ? "That token is wrong" : "This stream needs its token";
  return [empty(title, note), h("form.more", { onsubmit }, input, open)];
}

function showStatus() {
  const { overview } = stream;
  const [state, text, title] = !reachable
    ? ["lost", "No answer", "The stream does not answer"]
    : overview?.live
      ? ["live", "Live", "Decisions reach the workers within seconds"]
      : ["stopped", "Stopped", "Decisions are saved, and published when the stream starts"];
  fill(byId("status"), (overview || !reachable) && h(`span.${state}`, { title }, text));
  fill(byId("awaiting"), queue().length > 0 && count(queue().length));
  fill(byId("waiting"), overview?.waiting > 0 && count(overview.waiting));
  showStacks();
}

function arrived(address) {
  const here = `#/${address.split(/[/?]/)[1]}`;
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === here ? "page" : null;
  }
  document.title = [document.querySelector("h1")?.textContent, "sptnet"]
    .filter(Boolean)
    .join(" · ");
  // Browsers honour the attribute only once for each page load.
  document.querySelector("main [autofocus]")?.focus();
  showStatus();
}

/** Only the overview redraws itself. Elsewhere, images would move from under the pointer. */
async function poll() {
  if (!document.hidden && !isBusy() && stream.overview) {
    reachable = await update().then(
      () => true,
      () => false,
    );
    showStatus();
    const isIdle = !isBusy() && getSelection().isCollapsed && document.querySelector(".overview");
    if (reachable && stream.overview.live && isIdle) await redraw().catch(() => {});
  }
  setTimeout(poll, POLL_MILLISECONDS);
}

function takeFiles(event, transfer) {
  document.body.classList.remove("dropping");
  if (!transfer?.files.length) return;
  event.preventDefault();
  // A dialog that is open is about the files that were shown before.
  for (const dialog of document.querySelectorAll("dialog[open]")) dialog.close();
  filesOf(transfer).then(lookUp, complain);
}

/** A second click would land on the next decision's button, or on the next class's. */
function dropRepeatedClick(event) {
  const control = event.target.closest("button");
  if (!control || control.matches("[data-key=j], .choice *, .more *, #help")) return;
  if (event.detail > 1 || isBusy()) {
    event.preventDefault();
    event.stopPropagation();
  }
}

addEventListener("click", dropRepeatedClick, { capture: true });
byId("undo").addEventListener("click", () => undo());
byId("redo").addEventListener("click", () => redo());
byId("help").addEventListener("click", () => byId("keys").showModal());
byId("keys").addEventListener("click", () => byId("keys").close());
byId("find").addEventListener("click", async () => {
  const picked = await pickClass("Find a class", {});
  if (picked) go(classLink(picked.info.id));
});
addEventListener("keydown", onKey, { capture: true });
addEventListener("dragover", (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  document.body.classList.add("dropping");
});
addEventListener("dragleave", (event) => event.relatedTarget ?? takeFiles(event));
addEventListener("drop", (event) => takeFiles(event, event.dataTransfer));
addEventListener("paste", (event) => takeFiles(event, event.clipboardData));

await start(ROUTES, { failure, arrived });
setTimeout(poll, POLL_MILLISECONDS);
