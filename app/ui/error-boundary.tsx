import { TriangleAlert } from "lucide-react";
import { Component, type ReactNode } from "react";
import { Button, Empty } from "./controls.tsx";
import { messageOf } from "./format.ts";

/** Keeps a fault in one panel from taking down the others. */
export class ErrorBoundary extends Component<{ children: ReactNode }, { message: string | null }> {
  override state: { message: string | null } = { message: null };

  static getDerivedStateFromError(error: unknown): { message: string } {
    return { message: messageOf(error) };
  }

  override render(): ReactNode {
    const { message } = this.state;
    if (message === null) return this.props.children;
    const unloaded = /dynamically imported|module script|preload/i.test(message);
    const cause = unloaded
      ? "Its code could not be downloaded: you are offline, or the site has a new release."
      : message;
    return (
      <Empty icon={TriangleAlert} title="This part of the app failed">
        {cause} Your work is kept.
        <Button
          label={unloaded ? "Reload" : "Try again"}
          onClick={() => (unloaded ? location.reload() : this.setState({ message: null }))}
        />
      </Empty>
    );
  }
}
