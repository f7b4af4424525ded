"""The discovery funnel, in which cheap, wide exploration feeds ever dearer checks."""
