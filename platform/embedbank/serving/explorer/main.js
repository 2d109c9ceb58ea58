// The explorer starts here. The page is a function of the address (address.js) and of the server's replies
// (replies.js). views/ has its parts, and map/ the scatter plot.
import { html, render } from "./ui.js";
import { App } from "./views/app.js";

const root = document.getElementById("app");
root.replaceChildren();
render(html`<${App} />`, root);

// A page that the browser kept for its Back button could show a team that has signed out since.
addEventListener("pageshow", (event) => event.persisted && location.reload());
