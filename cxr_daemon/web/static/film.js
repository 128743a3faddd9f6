// One picture in the viewer, with its own zoom, position and window.
const FIRST_SIDE = 900;
const FINE_SIDE = 2400;
const MAX_ZOOM = 16;

function clamp(value, least, most) {
  return Math.min(Math.max(value, least), most);
}

export class Film {
  constructor(stage) {
    this.stage = stage;
    this.sheet = stage.querySelector(".sheet");
    this.picture = stage.querySelector(".picture");
    this.isInverted = false;
    this.hasAskedForDetail = false;
    this.picture.addEventListener("load", () => this.draw());
    this.picture.addEventListener("error", () => { stage.querySelector(".absent").hidden = false; });
    new ResizeObserver(() => this.draw()).observe(stage);
    this.reset();
  }

  reset() {
    // The position is the offset of the picture's centre in pixels. The window is in shares of the grey range.
    Object.assign(this, { zoom: 1, x: 0, y: 0, level: 0.5, width: 1 });
    this.draw();
  }

  // Zoom so that the picture stays put at a point of the screen, or else at the centre.
  zoomBy(factor, point) {
    const box = this.stage.getBoundingClientRect();
    const across = point ? point.x - box.left - box.width / 2 : 0;
    const down = point ? point.y - box.top - box.height / 2 : 0;
    const zoom = clamp(this.zoom * factor, 1, MAX_ZOOM);
    this.x = across - (across - this.x) * zoom / this.zoom;
    this.y = down - (down - this.y) * zoom / this.zoom;
    this.zoom = zoom;
    if (zoom === 1 && factor < 1) this.x = this.y = 0;
    this.draw();
  }

  panBy(across, down) {
    this.x += across;
    this.y += down;
    this.draw();
  }

  // As in most viewers, a drag to the right widens the window and a drag down raises its level.
  windowBy(across, down) {
    this.width = clamp(this.width * Math.exp(across / 300), 0.05, 2);
    this.level = clamp(this.level + down / 600, 0.02, 0.98);
    this.draw();
  }

  draw() {
    const { clientWidth, clientHeight } = this.stage;
    if (!clientWidth) return;
    if (!this.picture.src) this.picture.src = `${this.picture.dataset.source}?side=${FIRST_SIDE}`;
    const { naturalWidth, naturalHeight } = this.picture;
    if (!naturalWidth) return;
    const scale = Math.min(clientWidth / naturalWidth, clientHeight / naturalHeight) * this.zoom;
    const width = naturalWidth * scale, height = naturalHeight * scale;
    this.x = clamp(this.x, -width / 2, width / 2);
    this.y = clamp(this.y, -height / 2, height / 2);
    const place = { width, height, left: (clientWidth - width) / 2 + this.x, top: (clientHeight - height) / 2 + this.y };
    for (const [name, pixels] of Object.entries(place)) this.sheet.style[name] = `${pixels}px`;
    this.sheet.classList.add("loaded");
    this.picture.style.filter = this.filter();
    if (scale * devicePixelRatio > 1.2 && Math.min(naturalWidth, naturalHeight) >= FIRST_SIDE) this.loadDetail();
  }

  // Brightness and contrast together make a linear window. A brightness above 1 would clip before the contrast is
  // applied, so a low level is set on the negative.
  filter() {
    const isLow = this.level < 0.5;
    const level = Math.max(this.level, 1 - this.level);
    const window = `brightness(${1 / (2 * level)}) contrast(${2 * level / this.width})`;
    return `invert(${Number(isLow)}) ${window} invert(${Number(isLow !== this.isInverted)})`;
  }

  // The browser keeps showing the coarse picture until the fine one has come.
  loadDetail() {
    if (this.hasAskedForDetail) return;
    this.hasAskedForDetail = true;
    this.picture.src = `${this.picture.dataset.source}?side=${FINE_SIDE}`;
  }
}
