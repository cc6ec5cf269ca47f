import { load } from "./model/runtime/index.js";
import { upscale } from "./tiles.js";

const $ = (selector) => document.querySelector(selector);
addEventListener("error", ({ error }) => ($("#status").textContent = error.message));
addEventListener("unhandledrejection", ({ reason }) => ($("#status").textContent = reason.message));

const model = await load("model/", { onProgress: ({ fraction }) => ($("progress").value = fraction) });

/** @param {File | undefined} file */
async function open(file) {
  if (!file || $("#choose").disabled) return;
  $("#choose").disabled = $("#save").disabled = true;
  try {
    const picture = await createImageBitmap(file);
    const { width, height } = picture;
    Object.assign($("#before"), { width, height }).getContext("2d").drawImage(picture, 0, 0);
    $("figure").classList.add("filled");
    $("#status").textContent = "Enlarging";
    const start = performance.now();
    await upscale(model, picture, $("#after"), (share) => ($("progress").value = share));
    const seconds = ((performance.now() - start) / 1000).toFixed(1);
    $("#status").textContent = `${width} × ${height} to ${$("#after").width} × ${$("#after").height} in ${seconds} s`;
    $("#save").disabled = false;
  } finally {
    $("#choose").disabled = false;
  }
}

addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  event.preventDefault();
  open(event.dataTransfer.files[0]);
});
$("#file").addEventListener("change", ({ target }) => open(target.files[0]));
$("#choose").addEventListener("click", () => $("#file").click());
$("#split").addEventListener("input", ({ target }) => $("figure").style.setProperty("--split", `${target.value}%`));
$("#save").addEventListener("click", () =>
  $("#after").toBlob((blob) => {
    const link = Object.assign(document.createElement("a"), {
      href: URL.createObjectURL(blob),
      download: "enlarged.png",
    });
    link.click();
    URL.revokeObjectURL(link.href);
  }),
);

$("#choose").disabled = false;
$("#status").textContent = "Ready";
