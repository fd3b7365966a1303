from fedgym.cli import main

raise SystemExit(main())
