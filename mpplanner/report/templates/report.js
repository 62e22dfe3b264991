"use strict";
// Sorting, filtering and paging. Without this script, every row still shows.

const PAGE = 200;
const collator = new Intl.Collator("en", { numeric: true });

function numberIn(text) {
  const value = text === "float" ? Infinity : parseFloat(text.replaceAll(",", ""));
  return Number.isNaN(value) ? -Infinity : value;
}

function enhance(table, filter, more) {
  const body = table.tBodies[0];
  const headers = [...table.tHead.rows[0].cells];
  const original = [...body.rows];
  const leaves = original.filter((row) => !row.classList.contains("group"));
  let column = null;
  let direction = 0;
  let limit = more ? PAGE : Infinity;

  function sorted(rows) {
    const isText = headers[column].classList.contains("text");
    const compare = isText ? collator.compare : (a, b) => (a > b) - (a < b);
    return rows
      .map((row) => [row.cells[column].textContent, row])
      .map(([text, row]) => [isText ? text : numberIn(text), row])
      .sort(([a], [b]) => direction * compare(a, b))
      .map(([, row]) => row);
  }

  function show(most = limit) {
    const wanted = filter ? filter.value.trim().toLowerCase() : "";
    const matches = (row) => (row.cells[0].title + row.textContent).toLowerCase().includes(wanted);
    const isFlat = Boolean(direction || wanted);
    let rows = isFlat ? leaves.filter(matches) : original;
    if (direction) rows = sorted(rows);
    table.classList.toggle("flat", isFlat);
    body.replaceChildren(...rows.slice(0, most));
    if (more) {
      more.hidden = rows.length <= most;
      more.textContent = `Show all ${rows.length.toLocaleString("en")} rows`;
    }
  }

  // A column sorts the likelier way first, then the other way, then not at all.
  headers.forEach((header, index) => {
    const first = header.classList.contains("text") ? 1 : -1;
    header.addEventListener("click", () => {
      direction = column !== index || !direction ? first : direction === first ? -first : 0;
      column = index;
      headers.forEach((other) => other.removeAttribute("aria-sort"));
      if (direction) header.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
      show();
    });
  });
  if (!more) return;
  filter.hidden = false;
  filter.addEventListener("input", () => show());
  more.addEventListener("click", () => show((limit = Infinity)));
  addEventListener("beforeprint", () => show(Infinity));
  addEventListener("afterprint", () => show());
  show();
}

for (const table of document.querySelectorAll("table")) {
  const controls = table.id === "layers" ? ["filter", "more"] : [];
  enhance(table, ...controls.map((id) => document.getElementById(id)));
}
addEventListener("beforeprint", () => {
  for (const details of document.querySelectorAll("details")) details.open = true;
});
