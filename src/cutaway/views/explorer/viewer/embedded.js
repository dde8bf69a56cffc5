// What Python put in the page: the drawing's fonts and palettes, and a recording unless the page is live.

export const embedded = JSON.parse(document.getElementById("data").textContent);
