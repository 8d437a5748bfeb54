// The instance's state as elements.

import { chart } from "./charts.js";
import { h } from "./dom.js";
import { bytes, capital, count, counted, duration, short } from "./format.js";

const AT_WORK = new Set(["loading", "catching-up", "streaming"]);
const TABLE_TONES = { streaming: "good", loaded: "good", loading: "busy", "catching-up": "busy" };

function tone({ state, verdict, phase }) {
  if (state === "failed" || verdict === "failing") return "bad";
  if (state === "starting" || state === "stopping") return "busy";
  if (state !== "running") return "idle";
  return verdict === "degraded" ? "warn" : phase === "loading" ? "busy" : "good";
}

function inBrief({ state, verdict, phase, percent, lag }) {
  if (state !== "running") return capital(state);
  if (verdict !== "ok") return `${capital(phase)} · needs attention`;
  if (phase === "loading") return `Loading · ${percent}%`;
  return capital(phase) + (lag >= 1 ? ` · ${duration(lag)} behind` : "");
}

export function taskList({ tasks, task: chosen }) {
  return tasks.map((task) =>
    h(
      "a",
      { href: `#${encodeURIComponent(task.name)}`, "aria-current": task.name === chosen.name && "page" },
      h(`span.dot.${tone(task)}`),
      h("strong", { title: task.name }, task.name),
      h("small", inBrief(task)),
    ),
  );
}

export function taskView({ task, notices, now }, pointer) {
  const told = notices.map((notice) => h("p.callout.warn", notice));
  if (!task) {
    const advice = ["Put a task file in the instance's folder, or run ", h("code", "aws dms create-replication-task"), "."];
    return [told, h("div.empty", h("h1", "No tasks yet"), h("p.muted", advice))];
  }
  const hasFigures = task.samples.length > 0;
  return [told, heading(task), trouble(task), hasFigures && charts(task, now, pointer), buffers(task)];
}

function button(label, task, action, { style = "", tables, name } = {}) {
  const ask = JSON.stringify({ task: task.name, action, tables });
  return h(`button.${style}`, { "data-ask": ask, "aria-label": name }, label);
}

function actions(task) {
  if (task.state === "stopping") return h("button", { disabled: true }, "Stopping…");
  if (task.state === "running" || task.state === "starting") return button("Stop", task, "stop");
  if (!task.can_start) return [];
  // After a failed first start, the target may turn out to hold a checkpoint.
  const mayHaveRun = task.has_run || task.state === "failed";
  return [
    mayHaveRun && task.loads && button("Reload all", task, "reload-target"),
    mayHaveRun && button("Resume", task, "resume-processing", { style: task.has_run ? "primary" : "" }),
    !task.has_run && button("Start", task, "start-replication", { style: "primary" }),
  ];
}

function heading(task) {
  const { source, target, position } = task.status;
  const facts = [
    ["Source", source],
    ["Target", target],
    ["Type", task.migration_type],
    ["Applied up to", position],
    ["Defined by", task.file ?? "the API"],
  ].filter(([, value]) => value);
  return h(
    "header.task",
    h("div.title", h("h1", task.name), h(`span.pill.${tone(task)}`, capital(task.state))),
    h("div.actions", actions(task)),
    h("p.sentence", task.sentence && `${capital(task.sentence)}.`),
    h("dl.facts", facts.map(([name, value]) => h("div", h("dt", name), h("dd", value)))),
  );
}

function trouble({ state, error, hint }) {
  const title = state === "failed" ? "The task failed" : "The task is trying again";
  return (
    error &&
    h(
      `div.callout.${state === "failed" ? "bad" : "warn"}`,
      { role: "alert" },
      h("h2", title),
      h("p", error),
      hint && h("p", h("strong", "To fix it: "), hint),
    )
  );
}

function charts(task, now, pointer) {
  const draw = (index, title, unit, format, axis) =>
    chart({
      title, unit, format, axis, now,
      points: task.samples.map((sample) => [sample[0], sample[index]]),
      isLive: task.status.state === "running",
      pointer: pointer?.chart === title ? pointer.across : null,
    });
  const streams = task.migration_type !== "full-load";
  return h(
    "div.charts",
    task.loads && draw(1, "Full load", "rows/s", count, short),
    streams && draw(2, "Changes applied", "changes/s", count, short),
    streams && draw(3, "Lag", "behind the source", duration, duration),
  );
}

function buffers({ status, migration_type }) {
  if (migration_type === "full-load" || status.state !== "running") return false;
  const meter = (key, title, purpose) => {
    const [used, limit] = [status[`${key}_bytes`], status[`${key}_limit_bytes`]];
    return h(
      "div.buffer",
      h("h2", title, " ", h("small", purpose)),
      h(`progress.${used > 0.9 * limit ? "warn" : "good"}`, { value: used, max: limit || 1, "aria-label": title }),
      h("p", bytes(used), limit > 0 && h("span.muted", ` of ${bytes(limit)}`)),
    );
  };
  return h(
    "section.card.buffers",
    { "aria-label": "Buffers" },
    meter("incoming", "Incoming", "to decode"),
    meter("buffered", "Sorter", "in memory"),
    meter("spilled", "Spill", "on disk"),
    meter("outgoing", "Outgoing", "to apply"),
  );
}

export function tableCount({ status, rows, changes }) {
  return `${counted(status.tables, "table")}, ${counted(rows, "row")} loaded, ${counted(changes, "change")} applied`;
}

export function tableView(task) {
  if (!task.tables.length) return [h("p.note.muted", "No table has that in its name.")];
  const validates = task.tables.some((table) => table.validation_state !== "Not enabled");
  const head = h(
    "tr",
    h("th", "Table"),
    h("th", "State"),
    task.loads && [h("th", "Load"), h("th.number", "Rows")],
    ["Inserts", "Updates", "Deletes"].map((name) => h("th.number", name)),
    validates && h("th", "Validation"),
    h("th", { "aria-label": "Actions" }),
  );
  const hidden = task.matching - task.tables.length;
  return [
    h("table", h("thead", head), task.tables.map((table) => tableRows(task, table, validates))),
    hidden > 0 && h("p.note.muted", `${counted(hidden, "more table")}. Find one by its name.`),
  ];
}

function tableRows(task, table, validates) {
  const name = `${table.schema}.${table.table}`;
  const isRunning = task.state === "running";
  const isSuspended = table.state === "suspended";
  const look = isSuspended ? "bad" : (isRunning && TABLE_TONES[table.state]) || "idle";
  const state = !isRunning && AT_WORK.has(table.state) ? "stopped" : table.state.replace("-", " ");
  const number = (label, value) => h(`td.number.${value ? "" : "muted"}`, { "data-label": label }, count(value));
  const act = (label, action) =>
    button(label, task, action, { style: "quiet", tables: [[table.schema, table.table]], name: `${label} ${name}` });
  const notes = [
    table.error && h("p.bad", table.error, " ", isRunning && isSuspended && act("Retry", "retry")),
    table.validation_details && h("p", `Validation: ${table.validation_details}`),
    table.rejected > 0 && h("p", `${counted(table.rejected, "rejected row")}, kept in awsdms_apply_exceptions`),
    table.zero_dates > 0 && h("p", `${counted(table.zero_dates, "zero date")} written as NULL`),
  ].filter(Boolean);
  return h(
    "tbody",
    h(
      "tr",
      h("th.name", { scope: "row" }, h("span.muted", `${table.schema}.`), table.table),
      h("td.state", h(`span.dot.${look}`), capital(state)),
      task.loads && [h("td.load", load(table)), number("Rows", table.rows_loaded)],
      number("Inserts", table.inserts),
      number("Updates", table.updates),
      number("Deletes", table.deletes),
      validates && validation(table),
      h("td.row-actions", isRunning && task.loads && table.state !== "left-out" && act("Reload", "reload")),
    ),
    notes.length > 0 && h("tr.notes", h("td", { colspan: 9 }, notes)),
  );
}

function load({ state, fraction, seconds_left, load_started_at, load_ended_at }) {
  if (state === "waiting") return h("span.muted", "Queued");
  if (state !== "loading") {
    if (load_ended_at && load_started_at) return h("span.muted", `Took ${duration(load_ended_at - load_started_at)}`);
    return h("span.muted", TABLE_TONES[state] ? "Done" : "–");
  }
  const left = seconds_left == null ? "" : ` · ${duration(seconds_left)} left`;
  return [`${Math.floor(100 * fraction)}%${left}`, h("progress.busy", { value: fraction, "aria-label": "Load" })];
}

function validation({ validation_state: state, validation_failed: failed }) {
  if (failed) return h("td.validation.bad", `${count(failed)} mismatched`);
  const look = state === "Validated" ? "good" : /error/i.test(state) ? "bad" : "muted";
  return h(`td.validation.${look}`, state.replace(/ (validation|records)$/, ""));
}
