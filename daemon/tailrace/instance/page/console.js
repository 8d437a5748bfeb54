// Signing in, asking for the state each second, and sending actions.

import { update } from "./dom.js";
import { capital } from "./format.js";
import { tableCount, tableView, taskList, taskView } from "./views.js";

const REFRESH_MS = 1000;
const PATIENCE_MS = 40_000;
const $ = (id) => document.getElementById(id);

let state = null;
let pointer = null;
let latest = 0;
let timer;

async function call(path, body) {
  const reply = await fetch(`console/${path}`, {
    method: body ? "POST" : "GET",
    headers: { "Content-Type": "application/json", "X-CSRF-Token": localStorage.token ?? "" },
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(body ? PATIENCE_MS : 5 * REFRESH_MS),
  });
  const answer = await reply.json();
  if (!reply.ok) throw Object.assign(new Error(answer.error), { status: reply.status });
  return answer;
}

function showLogin() {
  latest++;
  state = null;
  localStorage.removeItem("token");
  for (const id of ["tasks", "task", "tables"]) $(id).replaceChildren();
  $("console").hidden = true;
  $("login").hidden = false;
  $("login").key_id.focus();
  document.title = "Tailrace";
}

async function refresh() {
  clearTimeout(timer);
  if (!localStorage.token) return showLogin();
  const mine = ++latest;
  const task = new URLSearchParams(`task=${location.hash.slice(1)}`).get("task");
  const query = new URLSearchParams({ task, search: $("search").value });
  const answer = await call(`state?${query}`).catch((error) => error);
  if (mine !== latest) return; // A later question is under way.
  if (answer.status === 401) return showLogin();
  timer = setTimeout(refresh, document.hidden ? 10 * REFRESH_MS : REFRESH_MS);
  $("login").hidden = true;
  $("console").hidden = false;
  $("offline").hidden = !(answer instanceof Error);
  if (answer instanceof Error) return;
  state = answer;
  draw();
}

function draw() {
  const { task } = state;
  document.title = task ? `${task.name} · Tailrace` : "Tailrace";
  update($("tasks"), taskList(state));
  update($("task"), taskView(state, pointer));
  $("tables-card").hidden = !task?.status.tables;
  if (task?.status.tables) {
    $("table-count").textContent = tableCount(task);
    update($("tables"), tableView(task));
  }
}

/** Resolves to whether the person agreed. Without `isQuestion`, there is nothing to agree to. */
function tell(title, text, isQuestion) {
  $("dialog-title").textContent = title;
  $("dialog-text").textContent = text;
  $("dialog-no").textContent = isQuestion ? "Cancel" : "Close";
  $("dialog-yes").hidden = !isQuestion;
  $("dialog").returnValue = "";
  $("dialog").showModal();
  return new Promise((done) => ($("dialog").onclose = () => done($("dialog").returnValue === "yes")));
}

async function act(button) {
  const ask = JSON.parse(button.dataset.ask);
  if (ask.action.startsWith("reload")) {
    const what = ask.tables?.[0].join(".") ?? `every table of ${ask.task}`;
    const effect = "The rows are read from the source again, and replace the task's copy on the target.";
    if (!(await tell(`Reload ${what}?`, effect, true))) return;
  }
  button.disabled = true;
  try {
    await call("act", ask);
  } catch (error) {
    if (error.status !== 401) tell("That didn't work", `${capital(error.message)}.`);
  }
  refresh();
}

$("login").addEventListener("submit", async (event) => {
  event.preventDefault();
  const { key_id, secret } = event.target;
  try {
    localStorage.token = (await call("login", { key_id: key_id.value.trim(), secret: secret.value })).token;
    $("login-error").textContent = "";
    event.target.reset();
    refresh();
  } catch (error) {
    $("login-error").textContent = error.status ? `${capital(error.message)}.` : "The instance doesn't answer.";
  }
});
$("logout").addEventListener("click", () => call("logout", {}).then(showLogin, showLogin));
$("search").addEventListener("input", refresh);
$("console").addEventListener("click", ({ target }) => target.dataset.ask && act(target));
for (const kind of ["pointermove", "pointerleave"]) {
  $("task").addEventListener(kind, ({ target, clientX }) => {
    const plot = target.closest("[data-chart]");
    if (!state || (!plot && !pointer)) return;
    const box = plot?.getBoundingClientRect();
    pointer = plot && { chart: plot.dataset.chart, across: (clientX - box.left) / box.width };
    draw();
  });
}
addEventListener("hashchange", () => {
  $("search").value = "";
  refresh();
});
document.addEventListener("visibilitychange", () => state && refresh());
refresh();
