// Downloads. Text is quoted, and guarded as in embedbank's own exports: see tables/exporting/marks.py.
import { exact } from "./format.js";

const FORMULA = /^'*\s*[=+\-@\t\r]/;
const SIGNED_NUMBER = /^[-+]?\d+(\.\d+)?$/;
const BYTE_ORDER_MARK = "\ufeff"; // Without it, Excel does not read the file as UTF-8.

function cell(value) {
  if (value === null || value === undefined) return "";
  if (typeof value === "number" || typeof value === "boolean") return String(value);
  const text = exact(value);
  const guard = FORMULA.test(text) && !SIGNED_NUMBER.test(text) ? "'" : "";
  return `"${guard}${text.replaceAll('"', '""')}"`;
}

/** Have the browser save `rows`, each a list of values, as `name`.csv. */
export function downloadCsv(name, header, rows) {
  const lines = [header, ...rows].map((row) => `${row.map(cell).join(",")}\n`);
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([BYTE_ORDER_MARK, lines.join("")], { type: "text/csv" }));
  link.download = `${name}.csv`;
  link.click();
  URL.revokeObjectURL(link.href);
}
