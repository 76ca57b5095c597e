// Rolling back. The call names the version that was confirmed, whatever has been promoted since.

import { keepToken, needsToken, post } from "./api.js";
import { byId, html, show } from "./dom.js";

export const rollbackButton = (version, text) => html("button.end", { "data-rollback": version }, text);

export function offerRollback(onDone) {
  const dialog = byId("rollback");
  const form = dialog.querySelector("form");
  const { token, cancel, confirm } = form.elements;
  const failure = form.querySelector(".error");
  let version;

  document.addEventListener("click", ({ target }) => {
    if (!target.dataset.rollback) return;
    version = Number(target.dataset.rollback);
    show("rollback-title", `Roll back to version ${version}?`);
    failure.textContent = "";
    dialog.showModal();
  });
  cancel.addEventListener("click", () => dialog.close());
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (token.value) keepToken("admin", token.value);
    confirm.disabled = true;
    try {
      await post("rollback", JSON.stringify({ version }), "admin");
      dialog.close();
      onDone();
    } catch (error) {
      token.parentElement.hidden = !needsToken(error);
      failure.textContent = needsToken(error) ? "Rolling back needs serving.admin_token." : error.message;
      token.focus();
    }
    form.reset();
    confirm.disabled = false;
  });
}
