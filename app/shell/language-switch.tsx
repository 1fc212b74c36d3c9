import type { ReactNode } from "react";
import { findExample, twinOf } from "../examples/find.ts";
import type { Example } from "../examples/index.ts";
import { type Language, LANGUAGES } from "../share/document.ts";
import { notifyFailure } from "../store/notices.ts";
import { exampleDocument, openExample, useLanguage, useProject } from "../store/project.ts";
import { usePreferences } from "../store/view.ts";
import { Segments } from "../ui/controls.tsx";

const OPTIONS = (["typescript", "python"] as const).map((language) => [language, LANGUAGES[language].title] as const);

export function LanguageSwitch(props: { value: Language; onChange(language: Language): void }): ReactNode {
  return <Segments label="Language" options={OPTIONS} {...props} />;
}

export function showExample(example: Example): void {
  openExample({ ...exampleDocument(example), settings: useProject.getState().document.settings });
}

/** Only for an example as it came: an edit would not follow into the other language. */
export function ExampleLanguage(): ReactNode {
  const language = useLanguage();
  const twin = useProject(({ origin, status, document: { example } }) =>
    origin === "example" && status === "draft" && example ? twinOf(example) : undefined,
  );
  if (!twin) return null;
  const change = (wanted: Language): void => {
    if (wanted === language) return;
    usePreferences.setState({ exampleLanguage: wanted });
    findExample(twin).then((example) => example && showExample(example), notifyFailure);
  };
  return <LanguageSwitch value={language} onChange={change} />;
}
