// Painting the plot on its canvas.

/** How a point is drawn for each role, from the bottom of the pile to the top. Sizes are in pixels. */
export const ROLES = {
  faded: { radius: 2.2, opacity: 0.15 },
  plain: { radius: 2.6, opacity: 0.7 },
  selected: { radius: 4.2, opacity: 1, ring: 2.2, isAccented: true },
  chosen: { radius: 10, opacity: 1, ring: 2.5 },
  listed: { radius: 4.5, opacity: 1, ring: 1.4 },
};
const CURSOR_RADIUS = 13;

/** `points` are in pixels, each with a `role`, and a `colour` that is null for a hollow one. */
export function draw(canvas, size, points, cursor, lasso) {
  canvas.width = size.width * devicePixelRatio;
  canvas.height = size.height * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  const { color: ink, accentColor: accent } = getComputedStyle(canvas);

  function circle({ x, y }, radius) {
    pen.beginPath();
    pen.arc(x, y, radius, 0, 2 * Math.PI);
  }
  function outline(colour, width) {
    pen.strokeStyle = colour;
    pen.lineWidth = width;
    pen.stroke();
  }

  for (const point of points) {
    const { radius, opacity, ring, isAccented } = ROLES[point.role];
    circle(point, radius);
    pen.globalAlpha = opacity;
    pen.fillStyle = point.colour ?? "transparent";
    pen.fill();
    if (ring || !point.colour) outline(isAccented ? accent : ink, ring ?? 0.5);
  }
  pen.globalAlpha = 1;
  if (cursor) {
    circle(cursor, CURSOR_RADIUS);
    outline(accent, 2);
  }
  if (lasso) {
    pen.beginPath();
    for (const { x, y } of lasso) pen.lineTo(x, y);
    pen.closePath();
    pen.setLineDash([5, 4]);
    outline(accent, 1.5);
  }
}
