() => {
  // Every change of a control or a photo raises the revision. The server stamps what it sends with the revision that
  // it was asked about, so the page can tell at once, and with no round trip, what is out of date.
  let revision = 0;
  const waitingPhotos = new Map();
  const all = (selector) => [...document.querySelectorAll(selector)];
  const isCurrent = (element) => Number(element?.dataset.revision) === revision;
  const isReading = (zone) => Boolean(document.querySelector(`#${zone} :is(.uploading, .file-preview)`));

  function feedWaitingPhotos() {
    for (const [zone, file] of waitingPhotos) {
      const input = document.querySelector(`#${zone} input[type=file]`);
      if (input && !isReading(zone)) {
        waitingPhotos.delete(zone);
        const transfer = new DataTransfer();
        transfer.items.add(file);
        input.files = transfer.files;
        input.dispatchEvent(new Event("change", { bubbles: true }));
      }
    }
  }

  function refresh() {
    feedWaitingPhotos();
    const reading = isReading("photo") || isReading("second");
    const stale = reading || !isCurrent(document.querySelector(".hae-status"));
    document.body.classList.toggle("hae-stale", stale);
    all(".hae-download, #export").forEach((link) => (link.inert = stale));
    all(".hae-zip").forEach((zip) => (zip.hidden = reading || !isCurrent(zip)));
  }

  window.haeNextRevision = () => {
    revision += 1;
    refresh();
    return revision;
  };
  new MutationObserver(refresh).observe(document.body, {
    subtree: true,
    childList: true,
    attributeFilter: ["data-revision"],
  });

  // The whole of each tab takes photos. For interpolation, they fill the first place before the second.
  function zonesFor(target, count) {
    if (!target.closest("#interpolate")) return ["photo"];
    if (count > 1) return ["photo", "second"];
    const hasFirst = document.querySelector("#inversion img") || isReading("photo");
    return hasFirst || target.closest("#second") ? ["second"] : ["photo"];
  }

  const takesPhotos = (event) => event.target.closest?.("#new-images, #interpolate");
  document.addEventListener("dragover", (event) => takesPhotos(event) && event.preventDefault());
  document.addEventListener(
    "drop",
    (event) => {
      const files = event.dataTransfer.files;
      if (!takesPhotos(event) || !files.length) return;
      event.preventDefault();
      event.stopPropagation();
      zonesFor(event.target, files.length).forEach((zone, place) => waitingPhotos.set(zone, files[place]));
      refresh();
    },
    { capture: true },
  );

  // On leaving a slider's box, Gradio would pull a typed value back to the slider's ends. The option may allow more.
  document.addEventListener(
    "blur",
    (event) => event.target.matches?.(".hae-slider input[type=number]") && event.stopPropagation(),
    { capture: true },
  );

  const viewer = Object.assign(document.createElement("dialog"), { className: "hae-viewer" });
  viewer.addEventListener("click", () => viewer.close());
  document.body.append(viewer);
  document.addEventListener("click", (event) => {
    const picture = event.target.closest?.(".hae-open")?.querySelector("img");
    if (picture) {
      const large = picture.cloneNode();
      large.style.imageRendering = getComputedStyle(picture).imageRendering;
      viewer.replaceChildren(large);
      viewer.showModal();
    }
  });
}
