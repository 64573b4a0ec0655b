"""Where arrays lie and programs run: the mesh, several processes, and compiling."""
