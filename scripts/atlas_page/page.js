// Sorts the table of costs, and shows two models side by side. The address holds the pair.

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const headings = all("#costs thead th");
const choices = all("#compare select");
const pictures = all(".pair img");

function sortBy(column) {
  // Names go from A, and numbers from the largest.
  const heading = headings[column];
  const first = heading.classList.contains("words") ? "ascending" : "descending";
  const was = heading.getAttribute("aria-sort");
  const order = was ? (was === "ascending" ? "descending" : "ascending") : first;
  for (const one of headings) one.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", order);
  const compare = (one, other) =>
    one.dataset.value
      ? one.dataset.value - other.dataset.value
      : one.textContent.localeCompare(other.textContent, "en", { numeric: true });
  const sign = order === "ascending" ? 1 : -1;
  const rows = all("#costs tbody tr").sort((a, b) => sign * compare(a.cells[column], b.cells[column]));
  document.querySelector("#costs tbody").append(...rows);
}

function showPair() {
  const names = choices.map((choice) => choice.value);
  for (const [side, name] of names.entries()) {
    const card = document.getElementById(name);
    const figures = all("dd", card);
    for (const [index, row] of all("#compare tbody tr").entries()) {
      row.cells[side + 1].textContent = figures[index].textContent;
    }
    Object.assign(pictures[side], { src: card.dataset.upright, alt: `The architecture of ${name}` });
    pictures[side].previousElementSibling.textContent = name;
  }
  document.querySelector("#compare code").textContent = `cutaway draw ${names.join(" ")} -o pair.svg`;
}

function choosePair(names) {
  location.hash = `compare=${names.join(",")}`;
}

function followAddress() {
  const names = /^#compare=(.+),(.+)$/.exec(location.hash)?.slice(1);
  const known = (name) => [...choices[0].options].some((option) => option.value === name);
  if (names?.every(known)) {
    for (const [side, name] of names.entries()) choices[side].value = name;
    document.getElementById("compare").scrollIntoView();
  }
  showPair();
}

for (const [column, heading] of headings.entries()) heading.addEventListener("click", () => sortBy(column));
for (const choice of choices) {
  choice.addEventListener("change", () => choosePair(choices.map((one) => one.value)));
}
for (const card of all("article")) {
  // The model that was chosen last moves to the left, so two presses make any pair.
  card.querySelector("button").addEventListener("click", () => {
    choosePair(card.id === choices[1].value ? choices.map((one) => one.value) : [choices[1].value, card.id]);
    followAddress(); // the address may be the same as before
  });
}
addEventListener("hashchange", followAddress);
followAddress();
