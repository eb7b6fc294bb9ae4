// Follows our own links without loading the page again, and leaves the page once its sign-in has ended.
export default function ({ setTriggerValue }) {
  const follow = (event) => {
    const link = event.target.closest?.("a.page");
    if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
      event.preventDefault();
      setTriggerValue("followed", link.getAttribute("href"));
    }
  };
  const check = async () => (await fetch("/data/signed-in")).status === 401 && location.reload();
  const timer = setInterval(() => check().catch(() => {}), 5000);
  document.addEventListener("click", follow);
  return () => {
    clearInterval(timer);
    document.removeEventListener("click", follow);
  };
}
