configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)
add_subdirectory(Simulator)
add_subdirectory(CAPI)
add_subdirectory(Embed)
