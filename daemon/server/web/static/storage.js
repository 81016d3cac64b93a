// The browser's storage may be full or forbidden. What could not be saved then lasts until the page is left.

function shelf(area) {
  const unsaved = new Map();
  return {
    get(name) {
      try {
        return unsaved.has(name) ? unsaved.get(name) : JSON.parse(window[area].getItem(`turnkeeper.${name}`));
      } catch {
        return null;
      }
    },
    /** Null forgets it. */
    set(name, value) {
      unsaved.set(name, value);
      try {
        // Other tabs see every step, so an old value is removed only if it is not the same.
        if (window[area].getItem(`turnkeeper.${name}`) !== JSON.stringify(value))
          window[area].removeItem(`turnkeeper.${name}`);
        if (value != null) window[area].setItem(`turnkeeper.${name}`, JSON.stringify(value));
        unsaved.delete(name);
      } catch {
        // It stays in `unsaved`.
      }
    },
    /** Of all that has been saved. */
    names() {
      try {
        return Object.keys(window[area]).flatMap((key) => key.match(/^turnkeeper\.(.*)/)?.[1] ?? []);
      } catch {
        return [];
      }
    },
    /** Calls `listener` when another tab gives it a new value. */
    watch(name, listener) {
      addEventListener(
        "storage",
        ({ key, newValue }) => key === `turnkeeper.${name}` && newValue && listener(),
      );
    },
  };
}

export const inBrowser = shelf("localStorage");
export const inTab = shelf("sessionStorage");
