() => {
  // A photo that is dropped on a large panel goes to the file input that belongs to it.
  const zoneOf = (event) => {
    const zone = { new: "photo", frames: "second" }[event.target.closest?.("#new, #frames")?.id];
    return zone && document.querySelector(`#${zone} input[type=file]`);
  };
  document.addEventListener("dragover", (event) => zoneOf(event) && event.preventDefault());
  document.addEventListener("drop", (event) => {
    const input = zoneOf(event);
    if (input && event.dataTransfer.files.length) {
      event.preventDefault();
      input.files = event.dataTransfer.files;
      input.dispatchEvent(new Event("change", { bubbles: true }));
    }
  });
}
