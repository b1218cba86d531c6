// Joins each named piece of a marked text to the pieces that have it as their source, whenever the text is laid out.
function drawLinks(paragraph) {
  const SVG = "http://www.w3.org/2000/svg";
  const picture = paragraph.querySelector("svg") ?? paragraph.appendChild(document.createElementNS(SVG, "svg"));
  const frame = paragraph.getBoundingClientRect();
  const named = new Map([...paragraph.querySelectorAll("[data-name]")].map((piece) => [piece.dataset.name, piece]));
  const paths = [...paragraph.querySelectorAll("[data-source]")].map((piece) => {
    const [from, to] = [named.get(piece.dataset.source), piece].map((end) => end.getBoundingClientRect());
    const middle = (box) => (box.left + box.right) / 2 - frame.left;
    // A line leaves its source below. It arrives from above on a later row, and from below on the same one.
    const isSameRow = to.top < from.bottom;
    const [start, end] = [from.bottom - frame.top, (isSameRow ? to.bottom : to.top) - frame.top];
    const path = document.createElementNS(SVG, "path");
    const bends = `${middle(from)} ${start + 12} ${middle(to)} ${end + (isSameRow ? 12 : -12)}`;
    path.setAttribute("d", `M${middle(from)} ${start}C${bends} ${middle(to)} ${end}`);
    return path;
  });
  picture.replaceChildren(...paths);
}

const linkObserver = new ResizeObserver((entries) => entries.forEach(({target}) => drawLinks(target)));
for (const paragraph of document.querySelectorAll(".passage p:has([data-source])")) linkObserver.observe(paragraph);
