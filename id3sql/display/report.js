// Zooms, moves and folds the picture. The report is complete without it.
for (const frame of document.querySelectorAll(".id3sql-report .picture")) {
  const picture = frame.querySelector("svg");
  const natural = picture.viewBox.baseVal.width;
  const fitting = () => Math.min(1, frame.clientWidth / natural);
  let scale = 1;

  const zoom = (wanted) => {
    const [middleX, middleY] = [frame.clientWidth / 2, frame.clientHeight / 2];
    const [x, y] = [(frame.scrollLeft + middleX) / scale, (frame.scrollTop + middleY) / scale];
    scale = Math.min(Math.max(wanted, fitting() / 2), 4);
    picture.style.width = `${Math.floor(natural * scale)}px`;
    frame.scrollTo(x * scale - middleX, y * scale - middleY);
  };
  for (const button of frame.parentElement.querySelectorAll("[data-zoom]")) {
    button.onclick = () => zoom({ in: scale * 1.3, out: scale / 1.3, fit: fitting() }[button.dataset.zoom]);
  }
  zoom(Math.max(fitting(), 0.6));
  frame.scrollTo((frame.scrollWidth - frame.clientWidth) / 2, 0);

  let dragged = 0;
  frame.onpointerdown = () => (dragged = 0);
  frame.onpointermove = (event) => {
    if (event.buttons !== 1 || event.pointerType !== "mouse") return;
    dragged += Math.abs(event.movementX) + Math.abs(event.movementY);
    frame.scrollBy(-event.movementX, -event.movementY);
  };

  const nodes = [...picture.querySelectorAll("[data-node]")]; // A parent comes before its children.
  const parts = [...picture.querySelectorAll("[data-parent]")];
  const toggle = (node) => {
    node.setAttribute("aria-expanded", !node.classList.toggle("folded"));
    const closed = new Set();
    for (const each of nodes) {
      if (each.classList.contains("folded") || closed.has(each.dataset.parent)) closed.add(each.dataset.node);
    }
    for (const part of parts) part.style.display = closed.has(part.dataset.parent) ? "none" : "";
  };
  const parents = new Set(parts.map((part) => part.dataset.parent));
  for (const node of nodes.filter((each) => parents.has(each.dataset.node))) {
    node.classList.add("splits");
    node.onclick = () => dragged < 5 && toggle(node);
  }
}
