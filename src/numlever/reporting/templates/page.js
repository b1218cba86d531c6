// Draws each panel from the specification beside it, once it can be seen, and saves panels and their rows.
const EMBEDDING = {renderer: "svg", actions: false, config: STYLE};
const specOf = (panel, reviver) => JSON.parse(panel.nextElementSibling.textContent, reviver);
const isFolded = (panel) => panel.closest("details:not([open])");
// The parameter `letters` says after how many letters the label of a row is broken.
const lettersFor = (width) => [{name: "letters", value: width < 420 ? 22 : 34}];
// A diagram or a matrix keeps its height on the first screen, or its text would overlap.
const holdsText = ({encoding: {y}, layer}) => (y?.axis === null || y?.type === "nominal") && layer.some(({mark}) => mark.type === "text");

// The page shows a panel's title itself, and its legend too where the figure has one for all its panels.
async function draw(panel) {
  if (panel.dataset.state || isFolded(panel)) return;
  const figure = panel.closest("figure");
  const hasSharedLegend = figure.querySelector(".key");
  const withoutLegend = (name, value) => name === "legend" && !value?.title ? null : value;
  const {title, ...spec} = specOf(panel, hasSharedLegend ? withoutLegend : undefined);
  const height = holdsText(spec) ? spec.height : Math.min(spec.height, figure.dataset.height ?? Infinity);
  if (spec.encoding.y?.axis === null) panel.style.maxWidth = "26rem"; // A diagram is laid out for a printed column.
  panel.dataset.state = "drawing";
  await vegaEmbed(panel, {...spec, height, width: "container", params: lettersFor(panel.clientWidth)}, EMBEDDING);
  panel.dataset.state = "drawn";
}

// Panels are drawn one at a time from the top, with pauses, so that the first screen need not wait for the rest.
let queue = Promise.resolve();
const pause = () => new Promise((resume) => setTimeout(resume));

function inTurn(work) {
  queue = queue.then(pause, pause).then(work);
  return queue;
}

function drawVisible() {
  const panels = [...document.querySelectorAll(".panel:not([data-state])")].filter((panel) => !isFolded(panel));
  return panels.map((panel) => inTurn(() => draw(panel)));
}

const drawn = drawVisible();
document.addEventListener("toggle", drawVisible, true);

function save(href, name, extension) {
  const download = `${name.toLowerCase().replace(/[^a-z0-9]+/g, "-")}.${extension}`;
  Object.assign(document.createElement("a"), {href, download}).click();
}

// Text that a spreadsheet would take for a formula gets an apostrophe in front.
function csvCell(value) {
  if (typeof value !== "string") return value ?? "";
  const prefix = /^(\s*[-=+@]|[\t\r])/.test(value) ? "'" : "";
  return `"${prefix}${value.replaceAll('"', '""')}"`;
}

for (const button of document.querySelectorAll("button.csv")) {
  button.onclick = () => {
    const figure = button.closest("figure");
    const specs = [...figure.querySelectorAll(".panel")].map((panel) => specOf(panel));
    const rows = specs.flatMap((spec) => spec.data.values.map((row) => ({panel: spec.title, ...row})));
    const names = [...new Set(rows.flatMap(Object.keys))];
    const table = [names, ...rows.map((row) => names.map((name) => row[name]))];
    const lines = table.map((cells) => cells.map(csvCell).join(",") + "\r\n");
    save(URL.createObjectURL(new Blob(lines, {type: "text/csv"})), figure.dataset.title, "csv");
  };
}

for (const button of document.querySelectorAll("button[data-picture]")) {
  button.onclick = async () => {
    const spec = specOf(button.closest(".cell").querySelector(".panel"));
    const format = button.dataset.picture;
    const {view} = await vegaEmbed(document.createElement("div"), {...spec, width: 400, params: lettersFor(500)}, EMBEDDING);
    save(await view.toImageURL(format, format === "png" ? 3 : 1), spec.title, format);
  };
}

// The contents mark the section that is being read.
const sectionObserver = new IntersectionObserver((entries) => {
  for (const {target} of entries.filter((entry) => entry.isIntersecting)) {
    for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${target.id}` ? "true" : null;
    const current = document.querySelector("nav [aria-current]");
    current.parentElement.scrollLeft = current.offsetLeft - current.parentElement.clientWidth / 2;
  }
}, {rootMargin: "-15% 0px -84% 0px"});
for (const link of document.querySelectorAll("nav a")) sectionObserver.observe(document.querySelector(link.hash));
