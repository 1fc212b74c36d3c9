/** The name of the plan that the Distributed panel shows, which is the one that is exported. */
import { create } from "zustand";

export const useShownPlan = create<{ readonly name: string }>(() => ({ name: "" }));
