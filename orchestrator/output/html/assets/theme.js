// The page follows the system's light or dark setting until the reader switches it.
"use strict";

{
  const system = matchMedia("(prefers-color-scheme: dark)");
  const { style } = document.documentElement;
  const announce = () => document.dispatchEvent(new Event("themechange"));
  const button = document.getElementById("theme");

  button.hidden = false;
  button.addEventListener("click", () => {
    const dark = style.colorScheme ? style.colorScheme === "dark" : system.matches;
    style.colorScheme = dark ? "light" : "dark";
    announce();
  });
  system.addEventListener("change", announce);
}
