# The specs whose names start with "preloaded" follow this one, and their connections have bloomx preloaded.

session s
step preload { DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET session_preload_libraries = bloomx', current_database()); END $$; }

permutation preload
