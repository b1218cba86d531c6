// Draws each panel from the specification beside it, and saves a figure's rows as CSV.
const EMBEDDING = {renderer: "svg", actions: {export: true, source: false, compiled: false, editor: false}};
const specOf = (panel) => JSON.parse(panel.nextElementSibling.textContent);
const drawn = [...document.querySelectorAll(".panel")].map((panel) => vegaEmbed(panel, specOf(panel), EMBEDDING));

function csvCell(value) {
  if (typeof value !== "string") return value ?? "";
  return `"${(/^(\s*[-=+@]|[\t\r])/.test(value) ? "'" : "") + value.replaceAll('"', '""')}"`;
}

function rowsOf(spec, panel = "") {
  panel = spec.title?.text ?? spec.title ?? panel;
  const own = [spec.data?.values ?? [], ...Object.values(spec.datasets ?? {})].flat().map((row) => ({panel, ...row}));
  return own.concat((spec.layer?.slice(0, 1) ?? spec.hconcat ?? spec.vconcat ?? []).flatMap((part) => rowsOf(part, panel)));
}

for (const button of document.querySelectorAll("button.csv")) {
  button.onclick = () => {
    const figure = button.closest("figure"), rows = [...figure.querySelectorAll(".panel")].flatMap((panel) => rowsOf(specOf(panel)));
    const names = [...new Set(rows.flatMap(Object.keys))];
    const lines = [names, ...rows.map((row) => names.map((name) => row[name]))].map((cells) => cells.map(csvCell).join(",") + "\r\n");
    const href = URL.createObjectURL(new Blob(lines, {type: "text/csv"}));
    const download = figure.querySelector("h3").textContent.toLowerCase().replace(/[^a-z0-9]+/g, "-") + ".csv";
    Object.assign(document.createElement("a"), {href, download}).click();
  };
}
